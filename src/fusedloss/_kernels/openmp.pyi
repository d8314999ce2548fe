BUILT: bool
