//! The Python package of recoflow.
