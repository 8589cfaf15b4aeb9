//! `schedule`, and the webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use recoflow_publisher::{Op, Run, RunOutcome, Shelf, wait};
use serde_json::Value;

use super::shelf;
use crate::servers::Server;
use crate::shop::{Shop, signal, wait_until};

struct Scheduler(Child);

impl Scheduler {
    fn start(shop: &Shop, flags: &str) -> Scheduler {
        Scheduler(
            shop.command(&format!("schedule log.csv --ranking als --rank 4{flags}"))
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    fn stop(mut self) {
        signal(self.0.id(), "TERM");
        assert_eq!(self.0.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A URL, and the bodies that are posted to it.
fn webhook() -> (String, Arc<Mutex<Vec<Value>>>) {
    let (listener, heard) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<Value>>>::default());
    let (url, bodies) = (format!("http://{}/hook", listener.local_addr().unwrap()), Arc::clone(&heard));
    std::thread::spawn(move || {
        for mut request in listener.incoming().map(|stream| BufReader::new(stream.unwrap())) {
            let head =
                Vec::from_iter(request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
            bodies.lock().unwrap().push(serde_json::from_reader(request.by_ref().take(length)).unwrap());
            request.get_mut().write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").unwrap();
        }
    });
    (url, heard)
}

fn log(users: usize) -> String {
    let events = (0..users * 3).map(|i| format!("{},{},2024-03-01T00:00:00Z\n", i / 3, i % 7));
    "user,item,time\n".to_owned() + &events.collect::<String>()
}

/// With these settings under `[schedule]`.
fn shop_with(redis: &Server, schedule: &str) -> (Shop, Shelf) {
    let shop = Shop::new();
    shop.settings(&format!("[store]\nurl = '{}'\n[schedule]\n{schedule}", redis.redis_url()))
        .write("log.csv", log(100));
    (shop, shelf(&redis.redis_url()))
}

/// Oldest first.
fn runs(shelf: &Shelf) -> Vec<Run> {
    wait(shelf.runs(1000)).unwrap().into_iter().rev().collect()
}

#[test]
fn two_schedulers_never_overlap_start_warm_and_keep_to_a_pause() {
    let redis = Server::redis();
    let (shop, shelf) = shop_with(&redis, "cron = '* * * * * *'\ntime_zone = 'Asia/Shanghai'");
    let schedulers = [(); 2].map(|()| Scheduler::start(&shop, ""));
    wait_until("there are four runs", || runs(&shelf).len() >= 4);
    shop.ok("rollback");
    let live = wait(shelf.current()).unwrap();
    let paused = recoflow_data::time::now();
    wait_until("two more times have passed", || recoflow_data::time::now() > paused + 2000);
    assert_eq!(wait(shelf.current()).unwrap(), live);
    shop.ok("resume");
    wait_until("it goes on", || wait(shelf.current()).unwrap() != live);
    schedulers.into_iter().for_each(Scheduler::stop);

    let scheduled = Vec::from_iter(runs(&shelf).into_iter().filter(|run| run.command == "schedule"));
    for [first, next] in scheduled.array_windows() {
        assert!(first.began + (first.seconds * 1000.0) as i64 <= next.began && first.began / 1000 < next.began / 1000);
    }
    let reports = std::fs::read_dir(shop.path("recoflow-data/runs")).unwrap().map(|file| file.unwrap().path());
    let second = reports.into_iter().find(|path| path.to_string_lossy().ends_with("-g2.json")).unwrap();
    let second: Value = serde_json::from_slice(&std::fs::read(second).unwrap()).unwrap();
    assert_eq!(second["report"]["training"]["warm_users"], 100);
    assert!(wait(shelf.get(shelf.key_for("lease", "schedule"))).unwrap().is_none());
}

#[test]
fn missed_runs_are_made_up_once() {
    let redis = Server::redis();
    let (shop, shelf) = shop_with(&redis, "cron = '0 0 1 1 *'");
    shop.ok("run log.csv --ranking als");
    let three_years_ago = recoflow_data::time::now() - 1100 * recoflow_data::time::DAY;
    wait(shelf.one(Op::set(shelf.key_for("began", "schedule"), three_years_ago.to_string()))).unwrap();
    for _ in 0..2 {
        let mut child = shop.command("schedule log.csv --ranking als").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let scheduler = Scheduler(child);
        assert!(lines.find(|line| line.contains("the next run is at")).unwrap().ends_with("-01-01T00:00:00Z"));
        scheduler.stop();
        assert_eq!(runs(&shelf).len(), 2);
    }
}

#[test]
fn a_failure_is_retried_with_backoff_and_the_webhook_hears_of_trouble() {
    let (redis, (url, heard)) = (Server::redis(), webhook());
    let (mut shop, shelf) = shop_with(&redis, "cron = '0 0 1 1 *'\nbackoff = '1s'\nretries = 9\nwebhook = '$HOOK'");
    shop.fails("schedule log.csv", 2, &["$HOOK"]);
    shop.env.push(("HOOK".into(), url));
    std::fs::rename(shop.path("log.csv"), shop.path("later.csv")).unwrap();
    let scheduler = Scheduler::start(&shop, "");
    wait_until("it has failed twice", || runs(&shelf).len() >= 2);
    std::fs::rename(shop.path("later.csv"), shop.path("log.csv")).unwrap();
    wait_until("it has published", || runs(&shelf).last().unwrap().outcome == RunOutcome::Published);
    scheduler.stop();
    let tries = runs(&shelf);
    assert!(tries[1].began - tries[0].began >= 1000 && tries[2].began - tries[1].began >= 2000);
    assert!(heard.lock().unwrap().drain(..).map(|body| body["event"].clone()).eq(vec!["failure"; tries.len() - 1]));

    // A plain run tells it too.
    shop.write("log.csv", log(20)).fails("run log.csv --ranking als", 3, &[]);
    shop.write("log.csv", log(100) + "0,9,2024-03-02T00:00:00Z\n").ok("run log.csv --ranking als");
    let heard = heard.lock().unwrap();
    assert_eq!(Vec::from_iter(heard.iter().map(|body| &body["event"])), ["refusal", "stale_log"]);
    assert!(heard[0]["text"].as_str().unwrap().contains("20 against 100"));
}

#[test]
fn a_run_stops_cleanly_on_sigterm_or_when_its_lock_is_lost() {
    let redis = Server::redis();
    let (shop, shelf) = shop_with(&redis, "cron = '0 0 1 1 *'");
    shop.write("log.csv", log(20_000));
    let (scheduler, lease) = (Scheduler::start(&shop, " --iterations 100000"), shelf.key_for("lease", "schedule"));
    wait_until("it runs", || redis.ask::<usize>("DBSIZE") >= 2);
    wait(shelf.one(Op::set(lease.clone(), "another's"))).unwrap();
    wait_until("it has stopped the run", || runs(&shelf).len() == 1);
    wait(shelf.one(Op::Delete(lease.clone()))).unwrap();
    wait_until("it runs again", || wait(shelf.get(lease.clone())).unwrap().is_some());
    scheduler.stop();
    assert_eq!(Vec::from_iter(runs(&shelf).into_iter().map(|run| run.verdict)), ["interrupted"; 2]);
    assert_eq!((wait(shelf.get(lease)).unwrap(), shelf.status().unwrap()), (None, None));
}

#[test]
fn a_scheduler_outlasts_its_store_and_says_so() {
    let (mut redis, (url, heard)) = (Server::durable_redis(), webhook());
    let (shop, shelf) = shop_with(&redis, &format!("cron = '* * * * * *'\nstale_after = '1d'\nwebhook = '{url}'"));
    let scheduler = Scheduler::start(&shop, "");
    wait_until("it has run", || !runs(&shelf).is_empty());
    redis.kill();
    wait_until("the webhook has heard", || !heard.lock().unwrap().is_empty());
    redis.restart();
    let live = wait(shelf.current()).unwrap();
    wait_until("it publishes again", || wait(shelf.current()).unwrap() != live);
    scheduler.stop();
    assert!(heard.lock().unwrap().iter().all(|body| body["event"] == "failure"));
}

#[test]
fn wrong_settings_are_refused_at_the_start() {
    let shop = Shop::new();
    shop.write("log.csv", log(1)).fails("schedule log.csv", 2, &["--cron"]);
    shop.fails("schedule log.csv --cron nightly", 2, &["nightly"]);
    shop.fails("schedule log.csv --cron @daily --time-zone Mars", 2, &["Mars"]);
    shop.fails("schedule --cron @daily --rank 0", 2, &["rank"]);
    shop.settings("[schedule]\ncron = '0 0 30 2 *'").fails("schedule log.csv", 2, &["no time to come"]);
}
