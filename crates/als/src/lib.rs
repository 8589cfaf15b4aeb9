//! Alternating least squares and exact top-N. No I/O.
//!
//! ```
//! use recoflow_als::{Catalog, Csr, Params, fit};
//!
//! // Two groups of users. User 0 has not yet seen item 2, which the rest of its group likes.
//! let likes = [vec![0, 1], vec![0, 1, 2], vec![0, 1, 2], vec![3, 4], vec![3, 4]];
//! let ratings = Csr::from_rows(likes.iter().map(|items| items.iter().map(|&item| (item, 1.0))));
//! let params = Params { rank: 2, regularization: 0.1, ..Params::default() };
//! let (users, items) = fit(&params, &ratings, 5)?;
//!
//! let catalog = Catalog::new(params.isa, &items, (0..5).collect());
//! let lists = catalog.top(&users, &[0], |user| ratings.row(user).columns, 1);
//! assert_eq!(lists.row(0).columns, [2]);
//! # Ok::<(), recoflow_als::Error>(())
//! ```

mod basis;
mod cg;
mod cholesky;
mod direct;
mod error;
mod factors;
mod fold_in;
mod gramian;
mod leaders;
mod multiply;
mod nonnegative;
mod objective;
mod params;
mod peers;
#[cfg(feature = "reference")]
pub mod reference;
pub mod scored;
mod side;
mod simd;
mod sparse;
mod sweep;
mod top;
mod train;
mod waves;

pub use error::Error;
pub use factors::{Factors, dot};
pub use fold_in::FoldIn;
pub use params::{MAX_RANK, Objective, Params, Solver};
pub use peers::{Alone, Peers, Shards};
pub use simd::Isa;
pub use sparse::{Csr, Row};
pub use top::Catalog;
pub use train::{Problem, Trainer, fit, start_values};
