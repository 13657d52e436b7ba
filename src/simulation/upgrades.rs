//! What an earlier release made keeps running, although the same files are read more fully now.

use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::site::{A_WHILE, Site, caller, did, job, merged, service};
use crate::compat::flavor::FlavorName;
use crate::pipeline::supervise::{DaemonMode, Scope, Supervisor};
use crate::spec::options::OnRestartNever;
use crate::spec::revision::Revision;
use crate::state::{Edit, FrontEnd, Record, directory};

/// Makes the records say what the first release's do.
fn age_records(site: &Site) {
    let host = site.node.host();
    for record in site.state().all_records() {
        let revision = Revision {
            is_migrated: true,
            secrets: Default::default(),
            ..Revision::clone(&record.revision)
        };
        let aged = Record {
            revision: Rc::new(revision),
            ..record.clone()
        };
        let saved = directory::save(host.store.as_ref(), &Edit::record(aged));
        assert!(saved.is_ok());
    }
}

fn define_both(site: &Site, more: Json) {
    site.define("web", service(more.clone()));
    site.define("once", job("true", merged(more, json!({"remove": true}))));
}

#[tokio::test(start_paused = true)]
async fn an_entrypoint_that_was_ignored_restarts_nothing_and_any_other_key_counts() {
    let site = Site::new();
    define_both(&site, json!({}));
    site.converge().await;
    age_records(&site);
    define_both(&site, json!({"entrypoint": ""}));
    for _ in 0..2 {
        assert_eq!(did(&site.converge().await), "");
    }

    age_records(&site);
    define_both(&site, json!({"entrypoint": "", "hosts_file": "none"}));
    assert_eq!(did(&site.converge().await), "once:run web:replace");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_a_heal_has_built_in_is_missed_when_it_goes() {
    let site = Site::new();
    site.define("web", service(json!({})));
    site.converge().await;
    age_records(&site);
    site.define("web", service(json!({"entrypoint": ""})));
    site.converge().await;
    site.node.podman_rm("web");
    assert_eq!(did(&site.pass(DaemonMode::Heal).await), "web:create");
    assert_eq!(did(&site.converge().await), "");

    site.define("web", service(json!({})));
    assert_eq!(did(&site.converge().await), "web:replace");
}

#[tokio::test(start_paused = true)]
async fn only_a_rotation_after_the_upgrade_counts() {
    let site = Site::new();
    site.node.rotate_secret("pw");
    define_both(&site, json!({"secrets": ["pw"]}));
    site.converge().await;
    age_records(&site);

    site.node.rotate_secret("pw");
    let report = site.converge().await;
    assert_eq!(did(&report), "");
    assert!(report.warnings[0].ends_with("the latest secret pw"));
    site.node.rotate_secret("pw");
    assert_eq!(did(&site.converge().await), "once:run web:replace");
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_the_role_left_out_restarts_nothing() {
    let site = Site::new();
    site.options.borrow_mut().healthcheck_disabled = true;
    site.define("web", service(json!({"healthcheck": "true"})));
    site.converge().await;
    age_records(&site);

    site.options.borrow_mut().healthcheck_disabled = false;
    site.options.borrow_mut().keep_legacy_timers = true;
    for _ in 0..2 {
        assert_eq!(did(&site.converge().await), "");
    }
}

#[tokio::test(start_paused = true)]
async fn config_data_that_was_not_hashed_counts_only_if_it_is_newer_than_the_start() {
    let site = Site::new();
    site.options.borrow_mut().flavor = FlavorName::Edpm;
    for name in ["edited", "untouched"] {
        let dir = format!("/var/lib/config-data/ansible-generated/{name}");
        site.node.write_file(&format!("{dir}/conf"), "1");
        site.define(name, service(json!({"volumes": [format!("{dir}:/c")]})));
    }
    site.converge().await;
    age_records(&site);

    site.options.borrow_mut().config_hash = true;
    let edit = |name: &str| {
        let path = format!("/var/lib/config-data/ansible-generated/{name}/conf");
        site.node.write_file(&path, "2");
    };
    tokio::time::sleep(A_WHILE).await;
    edit("edited");
    assert_eq!(did(&site.converge().await), "edited:replace");
    assert_eq!(did(&site.converge().await), "");
    edit("untouched");
    assert_eq!(did(&site.converge().await), "untouched:replace");
}

#[tokio::test(start_paused = true)]
async fn a_file_directly_below_edpms_directory_is_hashed() {
    let site = Site::new();
    site.options.borrow_mut().flavor = FlavorName::Edpm;
    site.options.borrow_mut().config_hash = true;
    let path = "/var/lib/openstack/config/app.conf";
    site.node.write_file(path, "1");
    site.define("app", service(json!({"volumes": [format!("{path}:/c")]})));
    site.converge().await;
    site.node.write_file(path, "2");
    assert_eq!(did(&site.converge().await), "app:replace");
}

#[tokio::test(start_paused = true)]
async fn a_daemons_new_default_for_placed_jobs_counts_only_where_there_is_one() {
    for (more, follows) in [(json!({}), true), (json!({"restart": "no"}), false)] {
        let site = Site::new();
        site.define("init", job("true", more));
        site.converge().await;
        site.options.borrow_mut().on_restart_never = OnRestartNever::Create;
        let scope = Scope {
            mode: None,
            ..site.scope(DaemonMode::Converge)
        };
        let load = || site.load();
        let supervisor = Supervisor::new(scope, load);
        let daemon = caller(FrontEnd::Daemon);
        let pass = supervisor.pass(&site.node.host(), &daemon, &|| {}).await;
        assert_eq!(pass.unwrap().restraint.is_none(), follows);
    }
}
