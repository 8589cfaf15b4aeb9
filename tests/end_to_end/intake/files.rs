//! Followed files: growth, rotation and restarts, and a batch job that reads them too.

use std::fs::{self, File, OpenOptions};
use std::io::Write;

use recoflow_publisher::wait;

use super::{Host, json, once_each, pair};
use crate::servers::Server;
use crate::shop::{Shop, wait_until};

fn following(paths: &str) -> String {
    format!("[[log]]\nname = 'web'\nfollow = true\npaths = ['{paths}']\n")
}

fn lines(events: impl IntoIterator<Item = usize>) -> String {
    events.into_iter().map(|n| json(n) + "\n").collect()
}

fn append(shop: &Shop, name: &str, text: impl AsRef<[u8]>) {
    OpenOptions::new().create(true).append(true).open(shop.path(name)).unwrap().write_all(text.as_ref()).unwrap();
}

fn rename(shop: &Shop, from: &str, to: &str) {
    fs::rename(shop.path(from), shop.path(to)).unwrap();
}

fn make_older(shop: &Shop, name: &str, seconds: u64) {
    let earlier = std::time::SystemTime::now() - std::time::Duration::from_secs(seconds);
    File::options().write(true).open(shop.path(name)).unwrap().set_modified(earlier).unwrap();
}

fn copy_and_truncate(shop: &Shop, from: &str, to: &str) {
    fs::copy(shop.path(from), shop.path(to)).unwrap();
    OpenOptions::new().write(true).open(shop.path(from)).unwrap().set_len(0).unwrap();
}

#[test]
fn a_file_is_followed_through_half_lines_bad_lines_and_both_kinds_of_rotation() {
    for paths in ["app.log", "app.log*"] {
        let shop = Shop::new();
        let host = Host::new(&shop, &following(paths));
        let _inflow = host.start();
        host.wait_for_note("no file found");
        let split = lines([200]);
        append(&shop, "app.log", lines(0..200) + "not an event\n" + &split[..25]);
        host.wait_for(&once_each(0..200));
        append(&shop, "app.log", &split[25..]);
        host.wait_for(&once_each(0..201));

        // The writer goes on in the old file for a while.
        rename(&shop, "app.log", "app.log.1");
        append(&shop, "app.log", lines(201..400));
        host.wait_for(&once_each(0..400));
        append(&shop, "app.log.1", lines(400..410));
        host.wait_for(&once_each(0..410));

        // The last lines are cut away at once, and the file is soon longer than it was.
        append(&shop, "app.log", lines(410..420));
        copy_and_truncate(&shop, "app.log", "app.log.2");
        append(&shop, "app.log", lines(420..900));
        host.wait_for(&once_each(0..900));

        let rejects = wait(host.journal.rejects(10)).unwrap();
        assert!(
            matches!(&rejects[..], [(_, bad)] if bad.message == "not an event" && bad.place.contains("app.log, byte"))
        );
    }
}

#[test]
fn a_restart_goes_on_where_it_was_whatever_happened_to_the_file_meanwhile() {
    // A file is known by fewer bytes while it is short.
    for (count, rotate) in
        [(3, rename as fn(&Shop, &str, &str)), (300, rename), (3, copy_and_truncate), (300, copy_and_truncate)]
    {
        let shop = Shop::new();
        let host = Host::new(&shop, &following("app.log"));
        append(&shop, "app.log", lines(0..count));
        append(&shop, "app.log.old", lines(5000..5001));
        let inflow = host.start();
        host.wait_for(&once_each(0..count));
        drop(inflow);
        append(&shop, "app.log", lines(count..count + 5));
        rotate(&shop, "app.log", "app.log-20240301");
        append(&shop, "app.log", lines(count + 5..count + 10));
        let _inflow = host.start();
        host.wait_for(&once_each(0..count + 10));
    }
}

#[test]
fn the_same_line_twice_is_two_events_and_two_copies_reading_it_are_one() {
    let shop = Shop::new();
    let host = Host::new(&shop, &following("app.log"));
    let _copies = [host.start(), host.start()];
    append(&shop, "app.log", lines([1; 500]));
    host.wait_for(&[(pair(1), 500)].into());
}

#[test]
fn a_csv_file_is_read_by_its_header_and_from_its_end_if_asked() {
    let shop = Shop::new();
    let host = Host::new(&shop, &(following("*.csv") + "start = 'end'"));
    append(&shop, "a.csv", "\u{feff}Export of clicks\r\nsku;note;customer\r\ni0;;u0\r\ni99;;u25\r\n");
    let _inflow = host.start();
    wait_until("the follower has begun", || {
        let begun = recoflow_publisher::Op::GetField(host.shelf.key("followed.web"), "version".into());
        wait(host.shelf.one(begun)).unwrap().bytes().is_some()
    });
    append(&shop, "a.csv", "i1;\"two\r\n");
    append(&shop, "b.csv", "user,item\n");
    append(&shop, "b.csv", "u2,i2\n");
    host.wait_for(&once_each([2]));
    append(&shop, "a.csv", "lines\";u1\r\ni9;\"stray;u9\r\ni3;;u3\r\n");
    host.wait_for(&once_each(1..4));
}

#[test]
fn a_banner_holds_nothing_up_and_a_last_line_counts_without_its_end_once_the_file_is_old() {
    let shop = Shop::new();
    let host = Host::new(&shop, &following("app.log"));
    append(&shop, "app.log", format!("server started\n{}{}", lines(0..2), json(2)));
    let _inflow = host.start();
    host.wait_for(&once_each(0..2));
    make_older(&shop, "app.log", 3601);
    host.wait_for(&once_each(0..3));
    assert_eq!(host.read(&host.history()), once_each(0..3));
}

#[test]
fn a_file_without_line_feeds_is_reported() {
    for (text, age) in [(lines(0..3).replace('\n', "\r"), 0), (json(0), 3601)] {
        let shop = Shop::new();
        let host = Host::new(shop.write("app.log", text), &following("app.log"));
        make_older(&shop, "app.log", age);
        let _inflow = host.start();
        assert!(host.wait_for_note("no line feed").contains("app.log"));
    }
}

#[test]
fn a_writer_that_does_not_append_leaves_a_hole_which_is_passed_over() {
    let shop = Shop::new();
    let host = Host::new(&shop, &following("app.log"));
    let (mut writer, _inflow) = (File::create(shop.path("app.log")).unwrap(), host.start());
    for round in 0..3 {
        writer.write_all(lines(200 * round..200 * (round + 1)).as_bytes()).unwrap();
        host.wait_for(&once_each(0..200 * (round + 1)));
        copy_and_truncate(&shop, "app.log", &format!("app.log.{round}"));
    }
    assert!(wait(host.journal.rejects(1)).unwrap().is_empty());
}

#[test]
fn nothing_is_lost_while_the_store_is_down() {
    let (shop, mut redis) = (Shop::new(), Server::durable_redis());
    let host = Host::new(&shop, &format!("store.url = '{}'\n{}", redis.redis_url(), following("app.log")));
    let inflow = host.start();
    append(&shop, "app.log", lines(0..100));
    host.wait_for(&once_each(0..100));
    redis.kill();
    append(&shop, "app.log", lines(100..20_000));
    host.wait_for_note("cannot use");
    assert_eq!(inflow.accounts()["web"].read, 100);
    redis.restart();
    host.wait_for(&once_each(0..20_000));
}

#[test]
fn a_run_reads_the_files_that_it_can_see_and_the_others_from_the_archive() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let settings = |paths| format!("store.url = '{}'\n{}", redis.redis_url(), following(paths));
    let (here, elsewhere) = (Host::new(&shop, &settings("here.log*")), Host::new(&shop, &settings("elsewhere.log")));
    let _inflows = [here.start(), elsewhere.start()];
    let half = lines([400]);
    append(&shop, "here.log", lines(0..200) + &half[..30]);
    append(&shop, "elsewhere.log", lines(200..400));
    here.wait_for(&once_each(0..400));

    let history = here.history();
    append(&shop, "here.log", half[30..].to_owned() + &lines(401..410));
    append(&shop, "elsewhere.log", lines(410..420));
    here.wait_for(&once_each(0..420));
    assert_eq!(here.read(&history), once_each(0..400));
    assert_eq!(here.uncovered(Some(&history)), once_each(400..420));

    // Packed, the file is still known. Deleted, its events come from the archive.
    shop.write("here.log.1.zst", zstd::encode_all(shop.read("here.log").as_bytes(), 1).unwrap());
    for gone in ["here.log", "here.log.1.zst"] {
        fs::remove_file(shop.path(gone)).unwrap();
        let history = here.history();
        assert_eq!((here.read(&history), here.uncovered(Some(&history))), (once_each(0..420), once_each([])));
    }
}

#[test]
fn lines_that_a_run_has_read_are_not_counted_again_when_they_arrive_late() {
    let shop = Shop::new();
    let host = Host::new(&shop, &following("app.log"));
    append(&shop, "app.log", lines(0..3));
    let history = host.history();
    append(&shop, "app.log", lines(3..300));
    let _inflow = host.start();
    host.wait_for(&once_each(0..300));
    assert_eq!((host.read(&history), host.uncovered(Some(&history))), (once_each(0..3), once_each(3..300)));
}
