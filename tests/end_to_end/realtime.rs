//! Lists that follow clicks.
