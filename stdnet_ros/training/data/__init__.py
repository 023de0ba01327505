"""Label loading, the frame cache, cropping, compositing and hard-negative mining."""
