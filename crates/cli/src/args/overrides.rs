//! The flags that override settings: flags over the environment over the file.

use std::path::PathBuf;

use clap::Args;
use recoflow_als::{Objective, Solver};
use recoflow_pipeline::report::Ranking;
use recoflow_pipeline::settings::{ModelSettings, Size};
use recoflow_pipeline::{Result, Settings};

use super::{Cli, Command, Evaluate, spelled};

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// The settings file [default: recoflow.toml, if present]
    #[arg(long, global = true, env = "RECOFLOW_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The folder for models, run reports and the embedded store [default: recoflow-data]
    #[arg(long, global = true, env = "RECOFLOW_DIR")]
    pub dir: Option<PathBuf>,
    /// `embedded`, or a URL such as redis://127.0.0.1:6379 [default: embedded]
    #[arg(long, global = true, env = "RECOFLOW_STORE", hide_env_values = true, value_name = "URL")]
    pub store: Option<String>,
    /// What every key in the store starts with [default: recoflow]
    #[arg(long, global = true, env = "RECOFLOW_PREFIX")]
    pub prefix: Option<String>,
    /// [default: all cores]
    #[arg(long, global = true, env = "RECOFLOW_THREADS", value_name = "N")]
    pub threads: Option<usize>,
    /// A process's budget for other workers' factors and for events that wait to be rated, such as 4GB
    #[arg(long, global = true, env = "RECOFLOW_MEMORY", value_name = "SIZE", value_parser = spelled::<Size>)]
    pub memory: Option<Size>,
    /// The time to rate a log at [default: its newest plausible event]
    #[arg(long, global = true, env = "RECOFLOW_AS_OF", value_name = "TIME")]
    pub as_of: Option<String>,
    /// How `run` and `evaluate` order lists: learned, fixed, or als for plain ALS [default: learned]
    #[arg(long, global = true, env = "RECOFLOW_RANKING", value_name = "METHOD", value_parser = spelled::<Ranking>)]
    pub ranking: Option<Ranking>,
    /// Print one JSON report on standard output
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args)]
pub struct Top {
    /// The length of each list [default: 100]
    #[arg(long, env = "RECOFLOW_TOP", value_name = "N")]
    pub top: Option<usize>,
}

#[derive(Args)]
pub struct Model {
    #[command(flatten)]
    equations: Equations,
    #[command(flatten)]
    training: Training,
}

// What a row is solved by, which matters to a model that was trained elsewhere too.
#[derive(Args)]
#[command(next_help_heading = "Model options", allow_negative_numbers = true)]
pub struct Equations {
    /// implicit, spark-implicit, spark-explicit or ials [default: implicit]
    #[arg(long, value_parser = spelled::<Objective>)]
    objective: Option<Objective>,
    /// cg, exact or nonnegative [default: cg; exact for Spark's objectives]
    #[arg(long, value_parser = spelled::<Solver>)]
    solver: Option<Solver>,
    /// λ [default: 20; 0.1 for Spark's objectives; 0.007 for ials]
    #[arg(long)]
    regularization: Option<f32>,
    /// α, the confidence that a unit of rating adds [default: 10; 1 for spark-implicit]
    #[arg(long)]
    alpha: Option<f32>,
    /// α₀, the weight of unobserved pairs in ials [default: 0.3]
    #[arg(long)]
    unobserved_weight: Option<f32>,
}

#[derive(Args)]
#[command(next_help_heading = "Model options")]
struct Training {
    /// [default: 64]
    #[arg(long)]
    rank: Option<usize>,
    /// [default: 10]
    #[arg(long)]
    iterations: Option<usize>,
    /// The most conjugate-gradient steps for a row in one iteration [default: 3]
    #[arg(long)]
    cg_steps: Option<usize>,
    /// [default: 0]
    #[arg(long)]
    seed: Option<u64>,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster options")]
pub struct Cluster {
    /// Run on these workers instead of this machine
    #[arg(long, env = "RECOFLOW_WORKERS", value_delimiter = ',', value_name = "ADDR,ADDR")]
    pub workers: Vec<String>,
    /// Fail when a worker is lost, instead of going on without it
    #[arg(long)]
    pub no_retry: bool,
    /// Seconds between training checkpoints [default: 10, or more if they are slow to write]
    #[arg(long, value_name = "SECONDS")]
    pub checkpoint_seconds: Option<f64>,
}

impl Equations {
    fn settings(&self) -> ModelSettings {
        let Equations { objective, solver, regularization, alpha, unobserved_weight } = *self;
        ModelSettings { objective, solver, regularization, alpha, unobserved_weight, ..ModelSettings::default() }
    }
}

impl Model {
    fn settings(&self) -> ModelSettings {
        let Training { rank, iterations, cg_steps, seed } = self.training;
        ModelSettings { rank, iterations, cg_steps, seed, ..self.equations.settings() }
    }
}

impl Cli {
    pub fn settings(&self) -> Result<Settings> {
        let Cli { command, shared } = self;
        let has_file = match command {
            Command::Service(command) => command.reads_settings(),
            // `init` is there to write the file.
            Command::Init { .. } | Command::Completions { .. } => false,
            _ => true,
        };
        let mut settings = if has_file { Settings::load(shared.config.as_deref())? } else { Settings::default() };
        settings.dir = shared.dir.clone().or(settings.dir);
        settings.threads = shared.threads.or(settings.threads);
        settings.ranking.method = shared.ranking.unwrap_or(settings.ranking.method);
        settings.as_of.clone_from(&shared.as_of);
        settings.cluster.memory = shared.memory.or(settings.cluster.memory);
        settings.store.url = shared.store.clone().unwrap_or(settings.store.url);
        settings.store.prefix = shared.prefix.clone().unwrap_or(settings.store.prefix);

        let (top, model, cluster) = match command {
            Command::Upkeep(command) => command.flags(),
            Command::Rate { cluster, .. } => (None, None, Some(cluster)),
            Command::Train { model, cluster, .. } => (None, Some(model), Some(cluster)),
            Command::Recommend(lists) | Command::Similar { lists, .. } | Command::Audience(lists) => {
                (lists.top.top, None, Some(&lists.cluster))
            }
            Command::Evaluate(Evaluate { model, .. }) => (None, Some(model), None),
            _ => (None, None, None),
        };
        settings.lists.top = top.unwrap_or(settings.lists.top);
        let model = match command {
            Command::Import { equations, .. } => equations.settings(),
            _ => model.map(Model::settings).unwrap_or_default(),
        };
        settings.model = model.or(settings.model);
        if let Some(flags) = cluster {
            if !flags.workers.is_empty() {
                let addresses = flags.workers.iter().map(|address| address.trim().to_owned());
                settings.cluster.workers = addresses.filter(|address| !address.is_empty()).collect();
            }
            settings.cluster.retry &= !flags.no_retry;
            settings.cluster.checkpoint_seconds = flags.checkpoint_seconds.or(settings.cluster.checkpoint_seconds);
        }
        Ok(settings)
    }
}
