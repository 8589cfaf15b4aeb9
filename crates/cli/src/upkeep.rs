//! The commands that publish, and that watch over what is published.

use clap::Subcommand;
use recoflow_data::storage::Location;
use recoflow_data::time;
use recoflow_pipeline::upkeep::Status;
use recoflow_pipeline::{Context, Result};

use crate::args::{Cluster, Model, Top};
use crate::render::{Render, generation, labelled};

#[derive(Subcommand)]
pub enum Command {
    /// Logs to published lists
    Run {
        /// Files, folders or globs [default: those in the settings]
        logs: Vec<String>,
        #[command(flatten)]
        top: Top,
        /// Also write the users' lists to this table
        #[arg(long, value_name = "LISTS")]
        out: Option<Location>,
        #[command(flatten)]
        model: Model,
        #[command(flatten)]
        cluster: Cluster,
    },
    /// Make a table of lists the live generation
    Publish {
        lists: String,
        /// Also publish these lists of similar items
        #[arg(long, value_name = "LISTS")]
        similar: Option<String>,
    },
    /// The live generation
    Status,
}

impl Command {
    /// The flags that override settings.
    pub fn flags(&self) -> (Option<usize>, Option<&Model>, Option<&Cluster>) {
        match self {
            Command::Run { top, model, cluster, .. } => (top.top, Some(model), Some(cluster)),
            _ => (None, None, None),
        }
    }

    pub fn run(self, context: Context, json: bool) -> Result<String> {
        match self {
            Command::Run { logs, out, .. } => context.run(&logs, out.as_ref())?.output(json),
            Command::Publish { lists, similar } => context.publish(&lists, similar.as_deref())?.output(json),
            Command::Status => context.status()?.output(json),
        }
    }
}

impl Render for Status {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![labelled("Store", &self.store)];
        let Some(live) = &self.live else {
            return [lines, vec![labelled("Live", "nothing is published yet")]].concat();
        };
        lines.extend([labelled("Live", generation(live)), labelled("Since", time::show(live.published))]);
        lines.extend(live.previous.as_ref().map(|previous| labelled("Previous", previous)));
        lines
    }
}
