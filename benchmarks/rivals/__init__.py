"""Each library, used in the fastest way that its documentation offers."""
