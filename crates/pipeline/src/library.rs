//! Entries for front ends that hold their data in memory.
