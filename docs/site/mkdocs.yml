site_name: fusedloss
docs_dir: ..
site_dir: ../../build/site
exclude_docs: /site/
theme:
  name: material
