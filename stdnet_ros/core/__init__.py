"""Types and functions that all other packages share. They need only NumPy, OpenCV and Pillow."""
