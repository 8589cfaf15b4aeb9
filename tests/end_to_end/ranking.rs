//! The sources, eligibility and the learned ranking.
