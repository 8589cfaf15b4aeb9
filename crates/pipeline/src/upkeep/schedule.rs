//! `schedule`: retrains at the times of a cron expression, one at a time however many schedulers share the store.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use recoflow_data::spelling::quoted;
use recoflow_data::{Progress, time};
use recoflow_intake::{Cursors, Journal, streams};
use recoflow_publisher::{Lease, Op, Patience, Shelf, wait};

use super::publish::{paused_since, store_error};
use super::to_the_second;
use super::webhook::Alert;
use crate::{Context, Error, Result};

const NAME: &str = "schedule";

/// How long the others wait for a scheduler that has died.
const TERM: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RENEWAL: Patience = Patience { limit: Duration::from_secs(5), retries: 1 };

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(50);

/// Milliseconds between looks at the store, while a run is due that cannot begin.
const POLL: i64 = 1000;

struct Timetable {
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    fn new(cron: &str, zone: Option<&str>) -> Result<Timetable> {
        let invalid = |e| Error::Usage(format!("{} is not a cron expression such as \"0 3 * * *\": {e}", quoted(cron)));
        let name = zone.unwrap_or("UTC");
        let unknown =
            |_| Error::Usage(format!("unknown `time_zone` {}: use a name such as Asia/Shanghai", quoted(name)));
        let timetable = Timetable { cron: cron.parse().map_err(invalid)?, zone: TimeZone::get(name).map_err(unknown)? };
        timetable.after(time::now()).map(|_| timetable)
    }

    /// The first of its times after this one.
    fn after(&self, time: i64) -> Result<i64> {
        let start = Timestamp::from_second(time / 1000).unwrap_or_default().to_zoned_datetime(self.zone.clone());
        let never =
            |_| Error::Usage(format!("the cron expression {} names no time to come", quoted(self.cron.as_str())));
        Ok(self.cron.find_next_occurrence(&start, false).map_err(never)?.timestamp().as_millisecond())
    }
}

struct Scheduler<'a> {
    context: &'a Context,
    paths: &'a [String],
    timetable: Timetable,
    shelf: Shelf,
    lease: Lease,
}

impl Context {
    /// Retrains on the settings' schedule until it is cancelled. What happens goes to the progress notes.
    pub fn schedule(&self, paths: &[String]) -> Result<()> {
        let settings = &self.settings.schedule;
        let missing = || Error::Usage("give --cron, or set `cron` under [schedule], such as \"0 3 * * *\"".into());
        let timetable = Timetable::new(settings.cron.as_deref().ok_or_else(missing)?, settings.time_zone.as_deref())?;
        self.webhook()?;
        // Logs that are not there yet may come, but wrong settings will not mend.
        let shelf = self.shelf()?.with_patience(RENEWAL);
        if self.awaits_events(&shelf, paths) {
            self.settings.model.params()?;
            self.settings.ranking.validate()?;
        } else if let Err(error @ Error::Usage(_)) = self.plan(&shelf, paths, None, true) {
            return Err(error);
        }
        self.progress.idle();
        let scheduler = Scheduler { context: self, paths, timetable, lease: Lease::new(&shelf, NAME, TERM), shelf };
        let (mut said, mut is_failing) = (String::new(), false);
        while !self.progress.is_cancelled() {
            let step = scheduler.step();
            if let Some(error) = step.as_ref().err().filter(|_| !is_failing) {
                self.alert(Alert::Failure, &error.to_string(), None);
            }
            is_failing = step.is_err();
            let (state, until) =
                step.unwrap_or_else(|error| (format!("waiting for the store: {error}"), time::now() + POLL));
            if !state.is_empty() && state != said {
                self.log(&state);
            }
            said = state;
            sleep_until(until, &self.progress);
        }
        self.log("stopped");
        Ok(())
    }

    /// Whether this is a new shop, with no log and no event yet.
    fn awaits_events(&self, shelf: &Shelf, paths: &[String]) -> bool {
        let has_log = !paths.is_empty() || self.settings.log.iter().any(|source| source.has_log() || !streams(source));
        !has_log
            && self.history(paths, None).is_err()
            && wait(Journal::new(shelf).ends()).is_ok_and(|ends| ends == Cursors::default())
    }

    fn log(&self, line: &str) {
        self.progress.note(format!("{} {line}", to_the_second(time::now())));
    }
}

fn sleep_until(time: i64, progress: &Progress) {
    while time::now() < time && !progress.is_cancelled() {
        std::thread::sleep(TICK);
    }
}

impl Scheduler<'_> {
    /// When a run is due. That is the first time after the last one began, so all that were missed make one.
    fn due(&self) -> Result<i64> {
        let noted = wait(self.shelf.one(Op::Get(self.shelf.key_for("began", NAME)))).map_err(store_error)?.text();
        let last = match noted.and_then(|time| time.parse().ok()) {
            None => self.shelf.status().ok().flatten().map(|live| live.published),
            noted => noted,
        };
        // A host whose clock was far ahead must not put off all later runs.
        last.map_or(Ok(0), |last| self.timetable.after(last.min(time::now() + 60_000)))
    }

    /// Runs if it is time. Returns what there is to say, and when to look again.
    fn step(&self) -> Result<(String, i64)> {
        let (due, now) = (self.due()?, time::now());
        if due > now {
            return Ok((format!("the next run is at {}", time::show(due)), due));
        } else if let Some(since) = wait(self.shelf.paused()).map_err(store_error)? {
            return Ok((format!("{}; `recoflow resume` ends the pause", paused_since(since)), now + POLL));
        } else if self.context.awaits_events(&self.shelf, self.paths) {
            return Ok(("there is no log, so the first run waits for the first events".into(), now + POLL));
        } else if !wait(self.lease.acquire()).map_err(store_error)? {
            return Ok(("another scheduler is running".into(), now + POLL));
        }
        // Another may have done the run just before the lock was free.
        let outcome = self.due().and_then(|due| if due > now { Ok(()) } else { self.run_holding_lease() });
        wait(self.lease.release()).map_err(store_error).and(outcome).map(|()| (String::new(), now))
    }

    /// Keeps the lease while the run lasts, and stops the run before the lease could pass to another.
    fn run_holding_lease(&self) -> Result<()> {
        let (outer, progress) = (&self.context.progress, Arc::new(Progress::default()));
        let (context, (running, ended)) =
            (Context::new(self.context.settings.clone(), Arc::clone(&progress))?, mpsc::channel::<()>());
        let began = std::thread::scope(|scope| {
            let run = scope.spawn(|| {
                let _running = running;
                self.run_with_retries(&context)
            });
            let (mut renewed, mut tried) = (Instant::now(), Instant::now());
            loop {
                let is_running = ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout);
                progress.take_notes().into_iter().for_each(|note| outer.note(note));
                if !is_running {
                    return run.join().unwrap_or_else(|_| {
                        // It would crash again, so it waits for the next time.
                        self.context.alert(Alert::Failure, "the run has crashed", None);
                        Ok(Some(time::now()))
                    });
                } else if outer.is_cancelled() {
                    progress.cancel();
                }
                if tried.elapsed() > RENEW_EVERY {
                    tried = Instant::now();
                    let is_held =
                        wait(self.lease.renew()).inspect(|_| renewed = tried).unwrap_or(renewed.elapsed() < TERM / 2);
                    if !is_held && !progress.is_cancelled() {
                        self.context.log("the lock on the schedule is lost, so the run is stopped");
                        progress.cancel();
                    }
                }
            }
        })?;
        // A run that was stopped is still due.
        let done = began.map(|began| Op::set(self.shelf.key_for("began", NAME), began.to_string()));
        wait(self.shelf.with_patience(Patience::LONG).one(self.lease.guard(Vec::from_iter(done))))
            .map(drop)
            .map_err(store_error)
    }

    /// When the last try began, unless it was stopped.
    fn run_with_retries(&self, context: &Context) -> Result<Option<i64>> {
        let (settings, mut failures) = (&context.settings.schedule, 0);
        loop {
            context.log("the run begins");
            let record = context.recorded(NAME, |shelf, record| context.retrain(shelf, self.paths, None, true, record));
            record.report.warnings.iter().for_each(|warning| context.log(&format!("warning: {warning}")));
            let (run, began) = (&record.run, record.run.began);
            context.log(&match (&run.generation, &record.error) {
                (Some(generation), None) => {
                    format!("published {generation} in {:.1} s; gate: {}", run.seconds, run.verdict)
                }
                _ => format!("the run ended without success: {}", run.verdict),
            });
            let retry =
                time::now().saturating_add(settings.backoff.0.unwrap_or(0).saturating_mul(1 << failures.min(30)));
            match record.error {
                Some(Error::Interrupted) => return Ok(None),
                // The same log would be refused again.
                None | Some(Error::Refused(_)) => return Ok(Some(began)),
                Some(_) if failures == settings.retries || retry >= self.timetable.after(began)? => {
                    return Ok(Some(began));
                }
                Some(_) => failures += 1,
            }
            context.log(&format!("try {} begins at {}", failures + 1, to_the_second(retry)));
            sleep_until(retry, &context.progress);
            if context.progress.is_cancelled() {
                return Ok(None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_run_comes_once_on_the_days_when_clocks_change() {
        let timetable = Timetable::new("30 2 * * *", Some("Europe/Berlin")).unwrap();
        let after =
            |time: &str| time::show(timetable.after(time.parse::<Timestamp>().unwrap().as_millisecond()).unwrap());
        assert_eq!(after("2024-03-30T01:30:00.4Z"), "2024-03-31T01:00:00Z");
        assert_eq!(after("2024-10-26T12:00:00Z"), "2024-10-27T00:30:00Z");
        assert_eq!(after("2024-10-27T00:30:00Z"), "2024-10-28T01:30:00Z");
    }
}
