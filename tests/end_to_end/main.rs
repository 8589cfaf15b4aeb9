//! The real binary, on real servers. `scripts/test` installs those, and runs this.

mod cluster;
mod failures;
mod logs;
mod models;
mod publishing;
mod rules;
mod servers;
mod shop;
mod sources;
mod stores;
