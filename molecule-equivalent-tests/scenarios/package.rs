//! What `make dist` and `make demo` give a newcomer.

use crate::harness::load::install_stand_ins;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::harness::node::{lab_root, on_host, tested_binary};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_deb_installs_upgrades_and_goes_without_disturbing_a_container).quick_on(Bookworm),
    scenario!(the_deb_upgrades_release_1_0).needs(Need::PreviousRelease),
    scenario!(the_rpm_upgrades_release_1_0).needs(Need::PreviousRelease),
    scenario!(the_rpm_refuses_an_old_podman_of_any_epoch_and_describes_itself),
    scenario!(each_package_deploys_its_example),
    scenario!(logrotate_bounds_a_log_that_conmon_holds_open),
    scenario!(the_binary_needs_no_c_library).quick_on(Bookworm),
];

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The packages. They are built outside the checkout, which may not be root's, and nodes see them
/// in `/meet/dist`.
pub static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    let dist = lab_root().join("meet/dist");
    let _ = std::fs::remove_dir_all(&dist);
    let binary = tested_binary();
    on_host(
        "packaging/build",
        &[
            binary.to_str().unwrap(),
            dist.to_str().unwrap(),
            "deb",
            "rpm",
            "collection",
        ],
    );
    dist
});

fn the_deb_installs_upgrades_and_goes_without_disturbing_a_container(node: &Node) {
    LazyLock::force(&DIST);
    node.sh("ls /meet/dist/*.rpm");
    node.define("dbms", service("", json!({})));
    node.define("step_2/detached", service("", json!({"restart": "no"})));
    node.sh("rm /usr/local/bin/container-manage
             dpkg -i /meet/dist/*.deb
             fails systemctl is-active container-manage
             cp -r steps/. /etc/container-manage/steps
             systemctl start container-manage@step_1
             fails podman container exists detached
             systemctl enable --now container-manage
             await 'podman ps | grep detached'
             test -s /usr/lib/systemd/user/container-manage.service
             test -s /usr/share/man/man1/container-manage-apply.1.gz
             source /usr/share/bash-completion/completions/container-manage");
    let before = node.identity("dbms detached");
    node.sh("old=$(systemctl show -P MainPID container-manage)
             dpkg -i /meet/dist/*.deb
             test $(systemctl show -P MainPID container-manage) != $old
             await 'systemctl status container-manage | grep \"1 of 1\"'
             dpkg --purge container-manage
             fails systemctl is-active container-manage
             fails test -L /etc/systemd/system/multi-user.target.wants/container-manage.service");
    assert_eq!(node.identity("dbms detached"), before);
    node.sh("systemctl restart tripleo_dbms");
}

fn each_package_deploys_its_example(node: &Node) {
    LazyLock::force(&DIST);
    node.never_reuse();
    install_stand_ins(node);
    node.sh("rm /usr/local/bin/container-manage");
    let packages = [
        (
            "dpkg --path-include '*' -i /meet/dist/*.deb",
            "dpkg --purge container-manage",
        ),
        (
            "rpm -i --nodeps /meet/dist/*.rpm",
            "rpm -e container-manage",
        ),
    ];
    for (visit, (install, uninstall)) in (1..).zip(packages) {
        let page = node.sh(&format!(
            "{install} >&2
             container-manage apply /usr/share/doc/container-manage/config-examples/compose >&2
             curl -f --retry 20 --retry-all-errors 127.0.0.1:8080
             container-manage remove --all >&2
             {uninstall} >&2"
        ));
        // The second deployment finds the first one's data.
        assert_contains(page, &format!("Visit {visit}"));
    }
}

/// Defines `fake NAME EPOCH VERSION`, which puts an empty package into rpm's database. Debian's is
/// empty, and knows of neither Podman, a shell nor the C library.
const FAKE_RPM: &str = r#"
fake() {
    printf '%s\n' "Name: $1" "Epoch: $2" "Version: $3" 'Release: 1' 'Summary: None' \
        'License: None' 'Provides: /bin/sh rtld(GNU_HASH)' %description %files >fake.spec
    rpmbuild --quiet -bb fake.spec --define '_rpmdir /lab' --define '_rpmfilename fake.rpm'
    rpm -U --force --nodeps fake.rpm
}
"#;

fn the_rpm_refuses_an_old_podman_of_any_epoch_and_describes_itself(node: &Node) {
    LazyLock::force(&DIST);
    node.never_reuse();
    node.sh(&format!(
        "{FAKE_RPM}
         fits() {{ rpm -i --test /meet/dist/*.rpm; }}
         fake systemd 0 250
         for epoch in 0 1 2 3 4 5; do
             fake podman $epoch 4.2.1; fails fits
             fake podman $epoch 4.3.0; fits
         done
         fake podman 2 5.2.2; fits
         fake podman 7 5.6.0; fits
         fake systemd 0 249; fails fits"
    ));
    let query = |what: &str| node.sh(&format!("rpm -qp {what} /meet/dist/*.rpm"));
    assert_contains(query("--qf %{URL}"), "://");
    assert_contains(query("--licensefiles"), "/LICENSE");
    assert_contains(query("--changelog"), &format!("- {VERSION}-1"));
}

/// Installs release 1.0 from its package, with the daemon running, and upgrades it to this one.
/// `install` is a command that takes a package's file.
fn upgrade_from_1_0(node: &Node, kind: &str, install: &str, remove: &str) {
    LazyLock::force(&DIST);
    node.never_reuse();
    let previous = Need::PreviousRelease.program().unwrap();
    for file in std::fs::read_dir(previous.with_file_name("dist")).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), node.path("").join(file.file_name())).unwrap();
    }
    node.define("dbms", service("", json!({})));
    let running = "/proc/$(systemctl show -P MainPID container-manage)/exe --version";
    let old = node.sh(&format!(
        "rm /usr/local/bin/container-manage
         {install} container-manage*.{kind} >&2
         cp -r steps/. /etc/container-manage/steps
         echo 'OPTIONS=--concurrency 3' >>/etc/container-manage/options.env
         container-manage apply /etc/container-manage/steps >&2
         systemctl enable --now container-manage
         {running}"
    ));
    assert_eq!(old, "container-manage 1.0.0");
    let before = node.identity("dbms");

    let new = node.sh(&format!(
        "{install} /meet/dist/*.{kind} >&2
         await 'systemctl status container-manage | grep \"1 of 1\"'
         systemctl -q is-enabled container-manage
         grep -q 'concurrency 3' /etc/container-manage/options.env
         cmp /project/packaging/logrotate.conf /etc/logrotate.d/container-manage
         cmp /project/packaging/prometheus/alerts.yml /usr/share/container-manage/alerts.yml
         {running}"
    ));
    assert_eq!(new, format!("container-manage {VERSION}"));
    assert_eq!(node.identity("dbms"), before);

    node.sh(&format!(
        "{remove} container-manage
         fails systemctl is-active container-manage
         fails test -e /usr/bin/container-manage
         test -e /etc/container-manage/steps/step_1/dbms.json"
    ));
    assert_eq!(node.identity("dbms"), before);
}

fn the_deb_upgrades_release_1_0(node: &Node) {
    upgrade_from_1_0(node, "deb", "dpkg -i --refuse-downgrade", "dpkg --purge");
}

fn the_rpm_upgrades_release_1_0(node: &Node) {
    node.sh(&format!(
        "{FAKE_RPM} fake systemd 0 252; fake podman 2 4.4.1"
    ));
    upgrade_from_1_0(node, "rpm", "rpm -U", "rpm -e");
}

fn logrotate_bounds_a_log_that_conmon_holds_open(node: &Node) {
    node.never_reuse();
    let rotate = "logrotate --state /lab/rotated /etc/logrotate.conf 2>&1";
    node.sh("rm /etc/logrotate.d/*
             install -m644 /project/packaging/logrotate.conf /etc/logrotate.d/container-manage
             fails test -e /var/log/containers");
    assert_eq!(node.sh(rotate), "");

    let script = "echo first; until [ -e /lab/go ]; do sleep 0.1; done; echo second";
    node.define("dbms", service(script, json!({})));
    node.converge();
    // A month-old file of the size at which logrotate_crond acts is left to that.
    node.sh("await grep first $LOGS/dbms.log
             chgrp adm $LOGS; chmod g+w $LOGS
             truncate -s 20M $LOGS/dbms.log
             printf 'logrotate state -- version 2\\n\"%s\" %s\\n' $LOGS/dbms.log \
                 $(date -d '-1 month' +%Y-%-m-%-d-0:0:0) >rotated");
    assert_eq!(node.sh(rotate), "");
    assert_eq!(node.sh("ls $LOGS"), "dbms.log");

    node.sh("cd $LOGS
             echo theirs | tee dbms.log.1 dbms.log.{2..9}.gz dbms.log-20200101.gz
             touch dbms.log-2020010{1..5}-1577836800.gz
             truncate -s 101M dbms.log");
    assert_eq!(node.sh(rotate), "");
    node.sh("touch go
             cd $LOGS
             await grep second dbms.log
             test $(stat -c %s dbms.log) -lt 1000
             ours=(dbms.log-*-*.gz)
             test ${#ours[@]} = 5
             zcat ${ours[4]} | head -1 | grep first
             test $(stat -c %a ${ours[4]}) = $(stat -c %a dbms.log)
             test $(grep -lx theirs * | wc -l) = 10");
    assert_contains(node.sh("container-manage logs dbms"), "second");
}

fn the_binary_needs_no_c_library(node: &Node) {
    let said = node.sh(
        "podman run --rm --net host -v /build/container-manage:/container-manage \
             -v /project/config-examples:/steps localhost/lab:1 /container-manage validate /steps",
    );
    assert_eq!(said, "Valid: 8 definitions in 2 steps.");
}
