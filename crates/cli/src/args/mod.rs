//! The command line.

mod overrides;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use recoflow_data::storage::Location;
use recoflow_data::write::Format;
use recoflow_pipeline::generate::{IdStyle, Shop};
use serde::de::{DeserializeOwned, IntoDeserializer};

pub use self::overrides::{Cluster, Model, Top};
use self::overrides::{Equations, Shared};

/// Behaviour logs in, top-N recommendations out.
#[derive(Parser)]
#[command(name = "recoflow", version, after_help = "Start with `recoflow demo`, then `recoflow run YOUR_LOG.csv`.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a commented settings file for a log, and show what it does to the first rows
    Init { logs: Vec<String> },
    #[command(flatten)]
    Upkeep(crate::upkeep::Command),
    #[command(flatten)]
    Service(crate::service::Command),
    /// Logs to ratings
    Rate {
        /// Files, folders or globs [default: those in the settings]
        logs: Vec<String>,
        /// A .parquet, .csv or .jsonl file, or a folder
        #[arg(long, value_name = "RATINGS")]
        out: Location,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Ratings to a model
    Train {
        /// A table of user, item and rating
        ratings: String,
        #[arg(long, value_name = "MODEL")]
        out: Location,
        /// Report the loss after each iteration
        #[arg(long)]
        loss: bool,
        /// Start from this model's factors, for the users and items that it has
        #[arg(long, value_name = "MODEL")]
        warm_start: Option<Location>,
        /// Held-out ratings: stop when the score on them no longer improves, and keep the best iteration
        #[arg(long, value_name = "RATINGS")]
        validation: Option<String>,
        /// Iterations without improvement after which to stop
        #[arg(long, default_value_t = 2, requires = "validation", value_name = "N")]
        patience: usize,
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Exact top-N items for every user, less what they have seen
    Recommend(Lists),
    /// The most similar items for every item, by cosine
    Similar {
        #[command(flatten)]
        lists: Lists,
        /// Similar users instead
        #[arg(long)]
        users: bool,
    },
    /// Exact top-N users for every item, less those who have seen it
    Audience(Lists),
    /// The list that a user is served
    Show {
        #[arg(allow_negative_numbers = true)]
        user: String,
    },
    /// Train on part of a log, and score the lists on the rest, beside baselines
    Evaluate(Evaluate),
    /// Search for the best rank, regularisation, α and half-life, and write them into the settings
    Tune {
        /// Files, folders or globs [default: those in the settings]
        logs: Vec<String>,
        /// The settings file to write or add to [default: the one in use]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Why an item is in a user's list, and what each of their past items adds to its score
    Explain {
        #[arg(allow_negative_numbers = true)]
        user: String,
        #[arg(allow_negative_numbers = true)]
        item: String,
        /// [default: the last run's]
        #[arg(long)]
        model: Option<Location>,
    },
    /// The scores of given pairs
    Score {
        model: Location,
        /// A table of user and item
        pairs: String,
        #[arg(long, value_name = "SCORES")]
        out: Location,
    },
    /// Add users and items to a model, and add or replace ratings, without training it again
    FoldIn {
        model: Location,
        ratings: String,
        #[arg(long, value_name = "MODEL")]
        out: Location,
    },
    /// Read a folder that Spark's ALSModel saved. The model options say how it was trained [default: spark-explicit]
    Import {
        spark_model: Location,
        #[arg(long, value_name = "MODEL")]
        out: Location,
        /// The ratings that it was trained on, so that lists leave out seen items
        #[arg(long)]
        ratings: Option<String>,
        #[command(flatten)]
        equations: Equations,
    },
    /// Write a folder that Spark's ALSModel.load opens
    Export {
        model: Location,
        #[arg(long, value_name = "SPARK_MODEL")]
        out: Location,
    },
    /// The real-time layer by itself: take in the sources that stream, and keep active users' lists current
    Stream {
        /// Only pass this host's sources on to the store, and leave lists and the archive to other copies
        #[arg(long)]
        ship: bool,
    },
    /// Run the jobs that are sent with --workers
    Worker {
        #[arg(long, default_value = "127.0.0.1:7070", value_name = "ADDR")]
        listen: String,
        /// A folder, S3 prefix or database that jobs may use; may be repeated [default: the working folder]
        #[arg(long)]
        root: Vec<String>,
    },
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// A seeded shop: its log, items and users
    Generate(Generate),
}

#[derive(Args)]
pub struct Lists {
    pub model: Location,
    #[command(flatten)]
    pub top: Top,
    /// A .parquet, .csv or .jsonl file, or a folder
    #[arg(long, value_name = "LISTS")]
    pub out: Location,
    /// Make a list for this id only; may be repeated
    #[arg(long = "for", value_name = "ID", allow_negative_numbers = true)]
    pub only: Vec<String>,
    /// Make lists for the ids in this table only
    #[arg(long = "for-file", value_name = "FILE")]
    pub only_file: Option<String>,
    /// List nothing but the ids in this table
    #[arg(long, value_name = "FILE")]
    pub allow: Option<String>,
    /// Never list the ids in this table
    #[arg(long, value_name = "FILE")]
    pub deny: Option<String>,
    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum SplitBy {
    /// Hold out the latest events
    Time,
    /// Hold out each user's last item
    Last,
}

#[derive(Args)]
pub struct Evaluate {
    /// Files, folders or globs [default: those in the settings]
    pub logs: Vec<String>,
    #[arg(long, value_enum, default_value = "time")]
    pub split: SplitBy,
    /// The share of the events to hold out
    #[arg(long, default_value_t = 0.1, value_name = "SHARE")]
    pub holdout: f64,
    /// Hold out the events from this time on
    #[arg(long, value_name = "TIME", conflicts_with = "holdout")]
    pub cut: Option<String>,
    /// Train on the whole log, and score on this file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["split", "holdout", "cut"])]
    pub test: Option<String>,
    /// Score this model on the test file, instead of training one
    #[arg(long = "model", value_name = "MODEL", requires = "test", conflicts_with_all = ["logs", "Equations", "Training"])]
    pub trained: Option<Location>,
    /// The length of the lists that are scored
    #[arg(long, default_value_t = 10, value_name = "K")]
    pub top: usize,
    /// Held-out items with a lower rating are not looked for [default: any above zero]
    #[arg(long, value_name = "RATING")]
    pub min_rating: Option<f32>,
    #[command(flatten)]
    pub model: Model,
}

#[derive(Args)]
pub struct Generate {
    #[arg(long, default_value_t = Shop::default().users)]
    pub users: u32,
    #[arg(long, default_value_t = Shop::default().items)]
    pub items: u32,
    #[arg(long, default_value_t = Shop::default().events)]
    pub events: u64,
    #[arg(long, default_value_t = Shop::default().days)]
    pub days: u32,
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// number, text or uuid
    #[arg(long, default_value = "number", value_parser = spelled::<IdStyle>)]
    pub ids: IdStyle,
    /// csv, parquet or jsonl
    #[arg(long, default_value = "csv", value_parser = spelled::<Format>)]
    pub format: Format,
    #[arg(long, value_name = "DIR")]
    pub out: Location,
}

/// A value as the settings file spells it.
fn spelled<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(text.into_deserializer())
}
