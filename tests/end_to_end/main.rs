//! The real binary, on real servers. `scripts/test` installs those, and runs this.

mod cluster;
mod failures;
mod intake;
mod logs;
mod models;
mod publishing;
mod ranking;
mod realtime;
mod rules;
mod servers;
mod serving;
mod shop;
mod sources;
mod stores;
mod upkeep;
