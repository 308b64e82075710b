"""Tables of slides and patients, and the ways to split them."""
