//! The commands that serve lists.

use std::io::IsTerminal;
use std::process::Stdio;

use clap::Subcommand;
use recoflow_pipeline::service::{Demo, Forgotten, Log};
use recoflow_pipeline::{Context, Result};

use crate::meter::say;
use crate::render::{Render, cells, labelled, person, table, title};

#[derive(Subcommand)]
pub enum Command {
    /// The whole job on a generated shop, with no set-up
    Demo {
        /// Then serve it, and open the dashboard
        #[arg(long)]
        serve: bool,
        /// [default: 127.0.0.1:8080]
        #[arg(long, value_name = "ADDR", requires = "serve")]
        listen: Option<String>,
    },
    /// Serve lists and feeds, and take in events, over HTTP and gRPC
    Serve {
        /// An address off loopback needs RECOFLOW_API_KEY [default: 127.0.0.1:8080]
        #[arg(long, env = "RECOFLOW_LISTEN", value_name = "ADDR")]
        listen: Option<String>,
    },
    /// Erase a user from all that is stored, and keep their past events out of later runs
    Forget {
        #[arg(allow_negative_numbers = true)]
        user: String,
    },
}

impl Command {
    /// The demo stays clear of a real shop's settings.
    pub fn reads_settings(&self) -> bool {
        !matches!(self, Command::Demo { .. })
    }

    pub fn run(self, mut context: Context, json: bool) -> Result<String> {
        if let Command::Demo { listen: Some(address), .. } | Command::Serve { listen: Some(address) } = &self {
            context.settings.serve.listen.clone_from(address);
        }
        match self {
            Command::Demo { serve: false, .. } => context.demo()?.output(json),
            Command::Demo { serve: true, .. } => serve_demo(&context, json),
            Command::Serve { .. } => context.serve(Log::new(say))?.run().map(|()| String::new()),
            Command::Forget { user } => context.forget(&user)?.output(json),
        }
    }
}

fn serve_demo(context: &Context, json: bool) -> Result<String> {
    let demo = context.demo()?;
    let serving = context.serve_demo(&demo, Log::new(say))?;
    let url = format!("http://{}/", serving.address());
    if !json {
        say(&format!("{}\nThe dashboard is at {url} until you press Ctrl-C.", demo.output(false)?));
    }
    if !json && std::io::stderr().is_terminal() {
        // Without a browser to open, the address above is all that is needed.
        let mut opener = std::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
        opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        std::thread::spawn(move || opener.status());
    }
    serving.run()?;
    if json { demo.output(true) } else { Ok(String::new()) }
}

impl Render for Forgotten {
    fn lines(&self) -> Vec<String> {
        let (store, model) = (&self.store, if self.models > 0 { ", and from the model" } else { "" });
        match self.had_list {
            Some(true) => vec![labelled("Erased", format!("from {store}{model}; your own logs are as they were"))],
            missing => {
                let found = if missing.is_none() { "nothing is published in" } else { "this user had no list in" };
                vec![
                    labelled("Warning", format!("{found} {store}: check the id, --dir, --store and --prefix")),
                    labelled("Removed", format!("anything else of theirs from there{model}")),
                ]
            }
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
            next("demo --serve".into(), "the feed, and its dashboard"),
            next("run YOUR_LOG.csv --store redis://127.0.0.1:6379".into(), "your own log, into Redis"),
        ]));
        lines
    }
}
