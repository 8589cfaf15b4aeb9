//! The gate, rollback, the schedule, and publishes that fail.
