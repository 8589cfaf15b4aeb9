//! Each command: one call into the pipeline, and its report.

use std::path::Path;
use std::sync::Arc;

use recoflow_data::Progress;
use recoflow_pipeline::generate::Shop;
use recoflow_pipeline::service::Log;
use recoflow_pipeline::settings::DEFAULT_FILE;
use recoflow_pipeline::{Context, Error, EvaluateOptions, ListKind, ListOptions, Result, Split, TrainOptions};

use crate::args::{Cli, Command, Evaluate, Generate, Lists, SplitBy};
use crate::meter::say;
use crate::render::Render;

/// Runs a command, and returns what goes to standard output.
pub fn run(cli: Cli, progress: &Arc<Progress>) -> Result<String> {
    let context = Context::new(cli.settings()?, Arc::clone(progress))?;
    let Cli { command, shared } = cli;
    let list = |kind, Lists { model, out, only, only_file, allow, deny, .. }| {
        context.list(kind, &model, &out, &ListOptions { only, only_file, allow_file: allow, deny_file: deny })
    };
    let json = shared.json;
    match command {
        Command::Upkeep(command) => command.run(context, json),
        Command::Service(command) => command.run(context, json),
        Command::Init { logs } => {
            context.init(&logs, shared.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE)))?.output(json)
        }
        Command::Rate { logs, out, .. } => context.rate(&logs, &out)?.output(json),
        Command::Train { ratings, out, loss, warm_start, validation, patience, .. } => {
            let options = TrainOptions { loss, warm_start, validation: validation.map(|path| (path, patience)) };
            context.train(&ratings, &out, &options)?.output(json)
        }
        Command::Recommend(lists) => list(ListKind::Recommend, lists)?.output(json),
        Command::Similar { lists, users: false } => list(ListKind::SimilarItems, lists)?.output(json),
        Command::Similar { lists, users: true } => list(ListKind::SimilarUsers, lists)?.output(json),
        Command::Audience(lists) => list(ListKind::Audience, lists)?.output(json),
        Command::Show { user } => context.show(&user)?.output(json),
        Command::Evaluate(Evaluate { logs, split, holdout, cut, test, trained, top, min_rating, .. }) => {
            let split = match (test, split, cut) {
                (Some(path), ..) => Split::TestFile { path, model: trained },
                (None, SplitBy::Last, Some(_)) => return Err(Error::Usage("--cut goes with --split time".into())),
                (None, SplitBy::Last, None) => Split::LeaveLastOut,
                (None, SplitBy::Time, cut) => cut.map_or(Split::Latest(holdout), Split::From),
            };
            context.evaluate(&logs, &EvaluateOptions { split, top, min_rating })?.output(json)
        }
        Command::Tune { logs, out } => {
            context.tune(&logs, out.or(shared.config).as_deref().unwrap_or(Path::new(DEFAULT_FILE)))?.output(json)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut <Cli as clap::CommandFactory>::command(), "recoflow", &mut script);
            Ok(String::from_utf8_lossy(&script).into_owned())
        }
        Command::Explain { user, item, model } => context.explain(model.as_ref(), &user, &item)?.output(json),
        Command::Score { model, pairs, out } => context.score(&model, &pairs, &out)?.output(json),
        Command::FoldIn { model, ratings, out } => context.fold_in(&model, &ratings, &out)?.output(json),
        Command::Import { spark_model, out, ratings, .. } => {
            context.import(&spark_model, ratings.as_deref(), &out)?.output(json)
        }
        Command::Export { model, out } => context.export(&model, &out)?.output(json),
        Command::Stream { ship } => context.stream(ship, Log::new(say)).map(|()| String::new()),
        Command::Worker { listen, root } => {
            // A job's end is logged once it has freed its memory, which an idle allocator would otherwise keep.
            let log = |line: &str| {
                mimalloc::collect(true);
                say(line);
            };
            context.worker(&listen, &root)?.serve(log).map(|()| String::new())
        }
        Command::Generate(Generate { users, items, events, days, seed, ids, format, out }) => {
            context.generate(&Shop { users, items, events, days, seed, ids, format }, &out)?.output(json)
        }
    }
}
