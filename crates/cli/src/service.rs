//! The commands that serve lists.

use clap::Subcommand;
use recoflow_pipeline::service::Demo;
use recoflow_pipeline::{Context, Result};

use crate::render::{Render, cells, person, table, title};

#[derive(Subcommand)]
pub enum Command {
    /// The whole job on a generated shop, with no set-up
    Demo,
}

impl Command {
    /// The demo stays clear of a real shop's settings.
    pub fn reads_settings(&self) -> bool {
        !matches!(self, Command::Demo)
    }

    pub fn run(self, context: Context, json: bool) -> Result<String> {
        match self {
            Command::Demo => context.demo()?.output(json),
        }
    }
}

impl Render for Demo {
    fn lines(&self) -> Vec<String> {
        let mut lines = self.report.lines();
        for customer in &self.customers {
            let pairs =
                customer.history.iter().zip(&customer.recommended).map(|(liked, next)| vec![title(liked), title(next)]);
            lines.extend([String::new(), person(&customer.user, customer.profile.as_ref())]);
            lines.extend(table(&[cells(&["LIKED MOST", "RECOMMENDED"])].into_iter().chain(pairs).collect::<Vec<_>>()));
        }
        // Under `cargo run` there is no `recoflow` on the path.
        let program = if std::env::var_os("CARGO").is_some() { "cargo run --release --" } else { "recoflow" };
        let (user, item) = self
            .customers
            .iter()
            .find_map(|first| Some((&*first.user, &*first.recommended.first()?.id)))
            .unwrap_or(("1", "1"));
        let next = |command: String, what: &str| vec![format!("{program} {command}"), format!("# {what}")];
        lines.extend(["".into(), "Try next".into()]);
        lines.extend(table(&[
            next(format!("show {user} --config {}", self.config), "a whole list"),
            next(format!("explain {user} {item} --config {}", self.config), "why that item"),
            next(format!("evaluate --config {}", self.config), "how good the lists are"),
            next("run YOUR_LOG.csv --store redis://127.0.0.1:6379".into(), "your own log, into Redis"),
        ]));
        lines
    }
}
