//! `serve`, `forget` and `demo --serve`.

pub mod client;
mod clients;
mod erasure;
mod experiments;
mod feed;
mod items;
mod safety;
