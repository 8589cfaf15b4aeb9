//! `demo`: the whole job on a small generated shop, in a folder and under a prefix of its own.

use std::path::PathBuf;

use serde::Serialize;

use super::{Log, ServeSettings, Serving};
use crate::context::load_model;
use crate::generate::Shop;
use crate::inspect::Named;
use crate::report::Report;
use crate::{Context, Error, Result, Settings};

const SETTINGS: &str = r#"dir = "."

[log]
paths = ["shop/events.csv"]

[items]
paths = ["shop/items.csv"]

[users]
paths = ["shop/users.csv"]

[store]
prefix = "recoflow-demo"
"#;

/// Gives the dashboard something to report. It is not in the file, so that other commands serve the published lists.
const EXPERIMENT: &str = r#"[[serve.experiments]]
name = "blend-or-als"
variants = [{ name = "blend", weight = 4 }, { name = "plain-als", weight = 1, ranking = "als" }]
"#;

const SHOWN: usize = 6;

/// The users that the dashboard can simulate visits of.
const VISITORS: usize = 1000;

#[derive(Debug, Serialize)]
pub struct Demo {
    /// The settings file with which other commands work on the demo.
    pub config: String,
    pub customers: Vec<Customer>,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Serialize)]
pub struct Customer {
    pub user: String,
    pub profile: Option<recoflow_data::catalog::User>,
    /// Most liked first.
    pub history: Vec<Named>,
    pub recommended: Vec<Named>,
}

impl Context {
    /// Of this context's settings it takes only the folder, the threads and the store's URL.
    pub fn demo(&self) -> Result<Demo> {
        let folder = self.in_dir("demo");
        let generated = self
            .generate(&Shop { users: 5_000, items: 1_200, events: 300_000, ..Shop::default() }, &folder.join("shop"))?;
        folder.join("recoflow.toml").write(SETTINGS.as_bytes())?;
        let demo = self.demo_context()?;
        let mut report = demo.run(&[], None)?;
        report.stages.splice(..0, generated.stages);

        let (model, titles) = (demo.alone(|team| load_model(team, &demo.in_dir("model"), true))?, demo.titles()?);
        let (ratings, mut customers) = (&model.ratings, Vec::new());
        for (user, row) in ratings.matrix.iter().enumerate().filter(|(_, row)| (15..40).contains(&row.len())).take(3) {
            let mut history: Vec<(u32, f32)> = row.iter().collect();
            history.sort_by(|a, b| b.1.total_cmp(&a.1));
            let history =
                history.iter().take(SHOWN).map(|(item, _)| titles.name(ratings.items.get(*item as usize))).collect();
            let mut shown = demo.show(ratings.users.get(user))?;
            shown.items.truncate(SHOWN);
            customers.push(Customer { user: shown.user, profile: shown.profile, history, recommended: shown.items });
        }
        Ok(Demo { config: self.demo_config().display().to_string(), customers, report })
    }

    /// Serves what [`Self::demo`] has made, at this context's address.
    pub fn serve_demo(&self, demo: &Demo, log: Log) -> Result<Serving> {
        let (mut context, serve) = (self.demo_context()?, Settings::parse(EXPERIMENT).map_err(Error::Failed)?.serve);
        context.settings.serve = ServeSettings { listen: self.settings.serve.listen.clone(), ..serve };
        let mut serving = context.serve(log)?;
        let shown = demo.customers.iter().map(|customer| customer.user.clone());
        serving.service.demo_users = shown.chain((1..=VISITORS).map(|user| user.to_string())).collect();
        Ok(serving)
    }

    fn demo_config(&self) -> PathBuf {
        self.settings.dir().join("demo/recoflow.toml")
    }

    fn demo_context(&self) -> Result<Context> {
        let mut settings = Settings { threads: self.settings.threads, ..Settings::load(Some(&self.demo_config()))? };
        settings.store.url.clone_from(&self.settings.store.url);
        Context::new(settings, self.progress.clone())
    }
}
