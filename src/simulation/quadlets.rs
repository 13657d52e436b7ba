//! Quadlet steps: a fault at each change in turn, and random histories.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use super::checks::account;
use super::histories::{self, tell_shard};
use super::site::{A_WHILE, Site, did, order, service, strikes};
use crate::host::ErrorKind;
use crate::host::memory::{Damage, Fault, ImageSpec, Process};
use crate::pipeline::supervise::DaemonMode;
use crate::plan::rollback::ReturnTo;
use crate::plan::targets::Verb;
use crate::spec::values::Setting;

const FAULTS: [Fault; 6] = [
    Fault::KillBefore,
    Fault::KillAfter,
    Fault::KillDuring(Duration::from_millis(100)),
    Fault::Fail(ErrorKind::Transient),
    Fault::Fail(ErrorKind::Fault),
    Fault::LoseAnswer,
];

/// Less can happen here than in a history of definitions.
const HISTORIES: u64 = histories::HISTORIES / 4;

const SERVICES: [&str; 2] = ["db", "web"];

/// What the files say: a network, a job, and two services on that network.
#[derive(Clone, Debug, Default)]
struct Stack {
    subnet: u32,
    job: u32,
    db: u32,
    web: u32,
    is_web_broken: bool,
    is_web_deleted: bool,
}

fn service_file(name: &str, version: u32, more: &str) -> String {
    format!(
        "[Service]\nRestart=always\n[Install]\nWantedBy=multi-user.target\n\
         [Container]\nContainerName={name}\nImage=app:latest\nEnvironment=V={version}\n{more}\n"
    )
}

fn new_site() -> Site {
    let site = Site::new();
    site.node.tag("app:latest", ImageSpec::new("1"));
    site
}

impl Stack {
    fn write(&self, site: &Site) {
        let network = format!("[Network]\nSubnet=10.0.{}.0/24\n", self.subnet);
        let job = format!(
            "[X-ContainerManage]\nStartOrder=0\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
             [Container]\nImage=app:1\nExec=true\nEnvironment=V={}\n",
            self.job
        );
        let command = if self.is_web_broken { "Exec=false" } else { "" };
        let web = format!("Network=back.network\n{command}\n[Unit]\nAfter=db.service");
        let mut files = site.quadlets.borrow_mut();
        files.insert("back.network".to_owned(), network);
        files.insert("init.container".to_owned(), job);
        files.insert(
            "db.container".to_owned(),
            service_file("db", self.db, "Network=back.network"),
        );
        files.insert(
            "web.container".to_owned(),
            service_file("web", self.web, &web),
        );
        if self.is_web_deleted {
            files.remove("web.container");
        }
    }

    /// The node is as these files say, with nothing left over, and stays so through a boot.
    async fn assert_applied(&self, site: &Site) {
        for _ in 0..2 {
            assert_eq!(site.running("db").environment["V"], self.db.to_string());
            if self.is_web_deleted {
                assert_eq!(site.names(), "db");
            } else {
                assert_eq!(site.running("web").environment["V"], self.web.to_string());
                assert_eq!(site.names(), "db web");
            }
            let networks = site.node.resources().into_values();
            let subnets = Vec::from_iter(networks.flat_map(|one| one.resource.subnet.arguments()));
            assert_eq!(subnets, [format!("10.0.{}.0/24", self.subnet)]);
            let installed = site.node.quadlet_files().into_iter();
            let texts = installed.map(|(path, file)| (path, file.content.text().to_string()));
            assert_eq!(
                Vec::from_iter(texts),
                Vec::from_iter(site.quadlets.borrow().clone())
            );
            assert!(site.state().transactions.is_empty());
            assert_eq!(did(&site.converge().await), "");
            site.node.reboot();
            sleep(A_WHILE).await;
        }
    }
}

/// Strikes a run at each change in turn, with each fault, and with a power cut after a kill.
async fn sweep(prepare: impl AsyncFn(&Site), conclude: impl AsyncFn(&Site)) {
    for (index, fault) in FAULTS.into_iter().enumerate() {
        for cuts_power in [false, true] {
            if cuts_power && !matches!(fault, Fault::KillAfter) {
                continue;
            }
            for nth in strikes(3, index + usize::from(cuts_power)) {
                let site = new_site();
                prepare(&site).await;
                let process = site.node.process();
                process.inject(nth, fault);
                site.apply_as(&process).await;
                if process.changes() < nth {
                    assert!(nth > 4, "the run did next to nothing");
                    break;
                }
                if cuts_power {
                    site.node.power_cut(|_| Damage::None);
                }
                sleep(A_WHILE).await;
                println!("{fault:?} at change {nth}, power cut: {cuts_power}");
                conclude(&site).await;
            }
        }
    }
}

async fn sweep_to(wanted: Stack) {
    let prepare = async |site: &Site| {
        Stack::default().write(site);
        site.converge().await;
        wanted.write(site);
    };
    sweep(prepare, async |site| {
        site.converge().await;
        wanted.assert_applied(site).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_deployment_that_is_struck_anywhere_is_finished() {
    let prepare = async |site: &Site| Stack::default().write(site);
    sweep(prepare, async |site| {
        site.converge().await;
        Stack::default().assert_applied(site).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_update_that_is_struck_anywhere_is_finished() {
    sweep_to(Stack {
        db: 1,
        job: 1,
        is_web_deleted: true,
        ..Stack::default()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_subnet_that_is_struck_anywhere_is_finished() {
    sweep_to(Stack {
        subnet: 1,
        ..Stack::default()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_subnet_under_a_service_that_never_came_up_is_finished() {
    let broken = Stack {
        is_web_broken: true,
        ..Stack::default()
    };
    let wanted = Stack {
        subnet: 1,
        ..Stack::default()
    };
    let prepare = async |site: &Site| {
        broken.write(site);
        assert!(site.apply().await.failed());
        Stack {
            subnet: 1,
            ..broken.clone()
        }
        .write(site);
    };
    sweep(prepare, async |site| {
        wanted.write(site);
        site.converge().await;
        wanted.assert_applied(site).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_image_that_is_struck_anywhere_is_undone() {
    let prepare = async |site: &Site| {
        let file = service_file("db", 0, "");
        site.quadlets
            .borrow_mut()
            .insert("db.container".to_owned(), file);
        site.converge().await;
        site.node
            .tag("app:latest", ImageSpec::new("2").with_script("exit 1"));
    };
    sweep(prepare, async |site| {
        let report = site.apply().await;
        assert!(report.failed(), "{report:#?}");
        assert_eq!(site.running("db").version, "1");
        site.node.reboot();
        assert_eq!(site.running("db").version, "1");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_move_from_a_definition_that_is_struck_anywhere_leaves_one_container() {
    for (more, version) in [("", Some("1")), ("Exec=false", None)] {
        let prepare = async |site: &Site| {
            site.define("db", service(json!({})));
            site.converge().await;
            site.undefine("db");
            let file = service_file("db", 1, more);
            site.quadlets
                .borrow_mut()
                .insert("tripleo_db.container".to_owned(), file);
        };
        sweep(prepare, async |site| {
            let report = site.apply().await;
            assert_eq!(report.failed(), version.is_none(), "{report:#?}");
            for _ in 0..2 {
                assert_eq!(
                    site.running("db").environment.get("V").map(String::as_str),
                    version,
                    "{report:#?}"
                );
                assert_eq!(site.names(), "db");
                site.node.reboot();
            }
        })
        .await;
    }
}

fn unlucky_process(site: &Site, random: &mut Rng, story: &mut Vec<String>) -> Process {
    let process = site.node.process();
    let nth = random.u32(1..30);
    let fault = FAULTS[random.usize(..FAULTS.len())];
    story.push(format!("{fault:?} at change {nth}"));
    process.inject(nth, fault);
    process
}

fn take_calls(site: &Site) -> String {
    let calls = site.node.take_calls().into_iter();
    calls
        .map(|call| format!("{:?} {}, ", call.action, call.subject))
        .collect()
}

fn edit(stack: &mut Stack, site: &Site, random: &mut Rng) {
    match random.u32(0..8) {
        0 => stack.subnet += 1,
        1 => stack.job += 1,
        2 | 3 => stack.db += 1,
        4 => stack.web += 1,
        5 => stack.is_web_broken ^= true,
        6 => stack.is_web_deleted ^= true,
        _ => site
            .node
            .tag("app:latest", ImageSpec::new(&random.u32(..).to_string())),
    }
    stack.write(site);
}

async fn next_event(stack: &mut Stack, site: &Site, random: &mut Rng, story: &mut Vec<String>) {
    let name = SERVICES[random.usize(..SERVICES.len())];
    let process = unlucky_process(site, random, story);
    let choice = random.u32(0..14);
    let mut report = None;
    match choice {
        0..=5 => {
            edit(stack, site, random);
            site.options.borrow_mut().atomic = choice == 0;
            report = site.apply_as(&process).await;
            site.options.borrow_mut().atomic = false;
        }
        6 => {
            edit(stack, site, random);
            site.pass_as(&process, DaemonMode::Converge).await;
        }
        7 => drop(site.pass_as(&process, DaemonMode::Heal).await),
        8 => {
            report = site
                .roll_back_as(&process, &order(ReturnTo::Previous))
                .await
        }
        9 => {
            let verbs = [Verb::Stop { persists: false }, Verb::Restart, Verb::Remove];
            let verb = verbs[random.usize(..verbs.len())];
            report = site.operate(&process, verb, name).await;
        }
        10 => site.node.podman_rm(name),
        11 => site.node.power_cut(|_| Damage::None),
        12 => site
            .node
            .install_quadlet(&format!("{name}.container"), None),
        _ => site.node.systemctl_stop(&format!("{name}.service")),
    }
    let calls = take_calls(site);
    let outcome = report.as_ref().map(account);
    story.push(format!(
        "event {choice} ({name}) with {stack:?}: {calls}\n  => {outcome:?}"
    ));
}

async fn unfold(seed: u64, story: &mut Vec<String>) {
    let mut random = Rng::with_seed(seed);
    let site = new_site();
    let mut stack = Stack::default();
    stack.write(&site);
    if random.u32(0..4) > 0 {
        site.converge().await;
        site.node.take_calls();
    }
    for _ in 0..random.u32(1..=5) {
        next_event(&mut stack, &site, &mut random, story).await;
        sleep(Duration::from_millis(random.u64(0..3000))).await;
    }
    stack.is_web_broken = false;
    stack.write(&site);
    sleep(A_WHILE).await;
    // A container that has lost its unit keeps a network from changing, until it is removed.
    for name in SERVICES {
        let is_installed = site
            .node
            .quadlet_files()
            .contains_key(&format!("{name}.container"));
        if !is_installed && stack.subnet > 0 {
            site.node.podman_rm(name);
        }
    }
    let mut report = site.apply().await;
    // A container that was deleted during an unfinished update cannot be told from one that has crashed.
    if account(&report).contains("it crashed after its run was interrupted") {
        report = site.apply().await;
    }
    story.push(format!(
        "at the end: {}\n  => {}",
        take_calls(&site),
        account(&report)
    ));
    assert!(!report.failed());
    stack.assert_applied(&site).await;
}

fn tell(seed: u64, story: &mut Vec<String>) {
    histories::within_limit(unfold(seed, story));
}

#[test]
fn half_of_the_histories_hold_0() {
    tell_shard(0, HISTORIES, tell);
    tell_shard(1, HISTORIES, tell);
}

#[test]
fn half_of_the_histories_hold_1() {
    tell_shard(2, HISTORIES, tell);
    tell_shard(3, HISTORIES, tell);
}
