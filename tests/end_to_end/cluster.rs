//! Worker processes: the same answer as one machine, under every fault.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::servers::{Server, free_port};
use crate::shop::{Shop, refusal, report, signal, wait_until};

/// Long enough for a fault to land in the middle, since every iteration waits for a checkpoint to reach the disk.
const TRAIN: &str = "train ratings.parquet --rank 8 --iterations 150";

fn workers(shop: &Shop, threads: &[usize]) -> (Vec<Server>, String) {
    let workers: Vec<Server> =
        threads.iter().map(|threads| Server::worker(shop, &format!("--threads {threads}"))).collect();
    let flag = format!("--workers {}", workers.iter().map(Server::address).collect::<Vec<_>>().join(","));
    (workers, flag)
}

/// Starts training into `model`, and returns once there is a checkpoint.
fn start_training(shop: &Shop, flags: &str) -> Child {
    let mut command = shop.command(&format!("{TRAIN} --out model --checkpoint-seconds 0 {flags}"));
    let driver = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("there is a checkpoint", || shop.path("model.checkpoint/model.json").exists());
    driver
}

fn assert_undisturbed(shop: &Shop) {
    shop.ok(&format!("{TRAIN} --out alone"));
    assert!(shop.fingerprint("model") == shop.fingerprint("alone") && !shop.path("model.checkpoint").exists());
}

#[test]
fn every_command_gives_the_bits_of_one_machine() {
    let shop = Shop::generated(120_000);
    let outputs = |flags: &str| {
        let output = |line: &str, name: &str| (shop.ok(&format!("{line} --out {name} {flags}")), shop.read(name)).1;
        shop.ok(&format!("rate shop/events.csv --out parts.parquet {flags}"));
        let trained = shop.ok(&format!("train parts.parquet --out model --rank 20 --iterations 3 {flags}"));
        let lists = [output("recommend model --top 9", "lists.jsonl"), output("similar model --top 9", "lists.csv")];
        let run = [
            output("run shop/events.csv --top 9 --iterations 2", "lists.csv"),
            shop.ok("show 3")["items"].to_string(),
            shop.ok("show new")["items"].to_string(),
        ];
        ((output("rate shop/events.csv", "ratings.csv"), lists, run), trained)
    };
    let (alone, _) = outputs("--threads 2");
    for (threads, memory) in [(&[1][..], "1GB"), (&[2, 1, 3], "1GB"), (&[2, 2], "64KB")] {
        let (_workers, flag) = workers(&shop, threads);
        let (found, trained) = outputs(&format!("{flag} --memory {memory}"));
        assert!(found == alone, "{threads:?}");
        assert_eq!(trained["training"]["waves"].as_u64() > Some(2), memory == "64KB");
        assert_eq!(trained["workers"][threads.len() - 1]["bytes_sent"] != 0, threads.len() > 1);
    }
}

#[test]
fn shared_files_keep_their_line_numbers_and_quoted_line_breaks() {
    let (shop, rows) = (Shop::new(), (0..200_000).map(|i| format!("{i},{}\n", i % 9)).collect::<String>());
    let (_workers, flag) = workers(&shop, &[1, 1, 1]);
    shop.write("log.csv", format!("user,item\n{rows}broken\n")).rate(&format!("log.csv {flag}"));
    assert_eq!(shop.rows("recoflow-data/rejects.jsonl")[0]["line"], 200_002);
    shop.write("log.csv", format!("user,item,note\nU,A,\"{rows}\"\nV,B,\n"));
    assert_eq!(shop.rate(&format!("log.csv {flag}")).0.len(), 2);
    shop.write("log.csv", "user,item,time\nU,A,6-4\n").fails(
        &format!("rate log.csv --out out.csv {flag}"),
        2,
        &["`year`"],
    );
}

#[test]
fn a_killed_or_frozen_worker_is_named_and_the_rest_finish() {
    for (fault, victim) in [("KILL", 0), ("STOP", 2)] {
        let shop = Shop::generated(30_000);
        let (workers, flag) = workers(&shop, &[1, 1, 1]);
        let driver = start_training(&shop, &flag);
        signal(workers[victim].child.id(), fault);
        let output = driver.wait_with_output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(&format!("worker {} is lost", workers[victim].address()))
        );
        let found = report(output);
        assert!(
            found["training"]["resumed_after"].as_u64() > Some(0) && found["workers"].as_array().unwrap().len() == 2
        );
        assert_undisturbed(&shop);
    }
}

#[test]
fn without_retries_a_lost_worker_ends_the_job_and_frees_the_others() {
    let shop = Shop::generated(30_000);
    let (workers, flag) = workers(&shop, &[1, 1]);
    let (driver, began) = (start_training(&shop, &format!("{flag} --no-retry")), Instant::now());
    signal(workers[1].child.id(), "STOP");
    refusal(driver.wait_with_output().unwrap(), 1, &[&workers[1].address()]);
    assert!(began.elapsed() < Duration::from_secs(30) && !shop.path("model").exists());

    let missing = format!("127.0.0.1:{}", free_port());
    let rate = format!("rate shop/events.csv --out out.csv --workers {},{missing}", workers[0].address());
    shop.fails(&format!("{rate} --no-retry"), 1, &[&missing]);
    assert_eq!(shop.ok(&rate)["workers"].as_array().unwrap().len(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_worker_gives_its_memory_back_after_a_job() {
    let shop = Shop::generated(300_000);
    let (workers, flag) = workers(&shop, &[1, 1]);
    let peak = shop.ok(&format!("train ratings.parquet --out model --rank 512 --iterations 1 {flag}"))["workers"][0]["peak_memory_bytes"].take();
    let status = std::fs::read_to_string(format!("/proc/{}/status", workers[0].child.id())).unwrap();
    let kilobytes: u64 = status.split("VmRSS:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(kilobytes * 1024 < peak.as_u64().unwrap() / 2, "{kilobytes} kB remain of {peak} bytes");
}

#[test]
fn after_the_driver_dies_the_same_command_resumes_unless_the_input_changed() {
    let shop = Shop::generated(30_000);
    let (_workers, flag) = workers(&shop, &[1, 1]);
    let crash = || {
        let mut driver = start_training(&shop, &flag);
        driver.kill().and_then(|()| driver.wait()).unwrap();
    };
    let again = format!("{TRAIN} --out model {flag}");
    crash();
    assert!(shop.ok(&again)["training"]["resumed_after"].as_u64() > Some(0));
    assert_undisturbed(&shop);

    crash();
    assert!(shop.ok(&format!("{again} --warm-start alone"))["training"]["resumed_after"].is_null());

    crash();
    shop.ok("rate shop/events.csv --out ratings.parquet --as-of 2024-12-01");
    shop.fails(&again, 1, &["input changed"]);
    assert!(shop.ok(&again)["training"]["resumed_after"].is_null());
}

#[test]
fn a_busy_worker_is_waited_for_and_then_refused() {
    let shop = Shop::generated(30_000);
    let (_workers, flag) = workers(&shop, &[1]);
    let mut first = start_training(&shop, &flag);
    let second = format!("rate shop/events.csv --out out.csv {flag}");
    shop.ok(&second);
    assert!(first.wait().unwrap().success());

    let mut endless = shop
        .command(&format!(
            "train ratings.parquet --rank 256 --iterations 100000 --out model --checkpoint-seconds 2 {flag}"
        ))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the job has its worker", || shop.path("model.checkpoint").exists());
    let refused = shop.command(&second).output().unwrap();
    endless.kill().and_then(|()| endless.wait()).unwrap();
    refusal(refused, 1, &["busy"]);
    shop.fails(&format!("{second},{}", &flag["--workers ".len()..]), 2, &["twice"]);
}

#[test]
fn strangers_are_refused_and_the_worker_carries_on() {
    let mut shop = Shop::generated(10_000);
    shop.fails("worker --listen 0.0.0.0:0", 2, &["RECOFLOW_CLUSTER_SECRET"]);
    let secret = |value: &str| vec![("RECOFLOW_CLUSTER_SECRET".to_owned(), value.to_owned())];
    shop.env = secret("open sesame");
    let (workers, flag) = workers(&shop, &[1]);
    let rate = format!("rate shop/events.csv --out out.csv {flag}");
    for wrong in ["open barley", ""] {
        shop.env = secret(wrong);
        shop.fails(&rate, 1, &["RECOFLOW_CLUSTER_SECRET"]);
    }
    for greeting in [&b"GET / HTTP/1.1\r\n"[..], b"recoflow0.0.0/0"] {
        let (mut stream, mut answer) = (TcpStream::connect(workers[0].address()).unwrap(), Vec::new());
        stream.write_all(&[greeting, &[0; 64]].concat()[..64]).unwrap();
        assert_eq!(stream.read_to_end(&mut answer).unwrap(), 64, "only the worker's own greeting comes back");
    }
    shop.env = secret("open sesame");
    shop.ok(&rate);
}

#[test]
fn a_worker_keeps_to_its_roots() {
    let shop = Shop::new();
    shop.write("shared/log.csv", "user,item\nU,A\n").write("shared-private/log.csv", "user,item\nU,A\n");
    std::os::unix::fs::symlink(shop.path("shared-private"), shop.path("shared/link")).unwrap();
    let worker = Server::worker(&shop, "--root shared");
    let rate = |log: &str, out: &str| format!("rate {log} --out {out} --workers {}", worker.address());
    for outside in ["shared-private", "shared/link", "shared/../shared-private"] {
        shop.fails(&rate(&format!("{outside}/log.csv"), "shared/out.csv"), 1, &["outside the roots"]);
        shop.fails(&rate("shared/log.csv", &format!("{outside}/out.csv")), 1, &["outside the roots"]);
    }
    shop.ok(&rate("shared/log.csv", "shared/out.csv"));
    shop.settings(&format!("[log]\ndatabase = 'postgres://127.0.0.1:{}/shop'\nquery = 'SELECT 1'", free_port()));
    shop.fails(&format!("rate --out shared/out.csv --workers {}", worker.address()), 1, &["outside the roots"]);
}
