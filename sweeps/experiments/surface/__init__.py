"""Error surfaces and their valleys, after Phan and Hagan 2013."""
