# Brings any type, stride or byte order through a small buffer.
