//! Resources, files, schedules and a directory's options, as far as they need no node.

mod support;

use support::{Files, run};

const SERVICE: &str = "image: app:1\nrestart: always\n";

#[test]
fn a_mistake_is_placed_and_has_a_remedy() {
    for (text, place, said) in [
        ("kind: netwrok", "1:7", "write network, volume or secret"),
        (
            "kind: network\nsubnt: 10.0.0.0/24",
            "2:1",
            "did you mean `subnet`",
        ),
        (
            "kind: network\nsubnet: 10.0.0.0/33",
            "2:9",
            "is not a subnet",
        ),
        (
            "kind: network\nsubnet: 10.0.0.0/24\ngateway: 10.1.0.1",
            "3:1",
            "none of the network's subnets",
        ),
        ("kind: network\nname: host", "2:1", "a meaning of its own"),
        (
            "kind: volume\nlabels: {managed_by: me}",
            "2:1",
            "use another name",
        ),
        (
            "kind: volume\nsubnet: 10.0.0.0/24",
            "2:1",
            "a volume has no key",
        ),
        ("kind: secret", "1:1", "either `file` or `value`"),
        (
            "kind: secret\nvalue: CANARY\nfile: /x",
            "3:1",
            "either `file` or `value`",
        ),
        ("kind: secret\nvalue: [CANARY]", "2:8", "put it in quotes"),
        ("kind: secret\nfile: absent", "2:1", "cannot use"),
        ("image: a\nschedule: 0 3 * * *", "2:11", "not as cron"),
        (
            "image: a\nschedule: daily\nremove: true",
            "3:1",
            "only its timer runs it",
        ),
        (
            "image: a\nfiles: {/a: {content: CANARY, mode: 644}}",
            "2:37",
            "octal digits in quotes",
        ),
        (
            "image: a\nfiles: {/a/../b: {content: CANARY}}",
            "2:9",
            "plain absolute path",
        ),
        (
            "image: a\nfiles: {/a: {source: absent}}",
            "2:22",
            "cannot use",
        ),
    ] {
        let output = Files::new(&[("a.yml", text)]).run("validate", &[]);
        output.assert_says(2, &format!("a.yml:{place}:"));
        output.assert_says(2, said);
        assert!(!output.stderr.contains("CANARY"), "{}", output.stderr);
    }
}

#[test]
fn a_resource_is_defined_once_and_before_its_users() {
    let twice = Files::new(&[
        ("a.yml", "kind: volume"),
        ("b.yml", "kind: volume\nname: a"),
    ]);
    twice
        .run("validate", &[])
        .assert_says(2, "`a` defines this volume too");
    let late = Files::new(&[
        ("step_1/db.yml", "image: a\nnet: lan"),
        ("step_2/lan.yml", "kind: network"),
    ]);
    late.run("validate", &[])
        .assert_says(2, "`db` uses this network in an earlier step");
}

#[test]
fn a_misspelt_schedule_is_an_error_but_for_the_roles() {
    let files = Files::new(&[("a.yml", "image: a\nschedul: monthly")]);
    files
        .run("validate", &[])
        .assert_says(2, "did you mean `schedule`?");
    files
        .run("validate", &["--compat"])
        .assert_says(0, "is ignored");
}

#[test]
fn notes_that_the_roles_ignore_are_only_warned_of() {
    let plain = Files::new(&[("a.yml", SERVICE)])
        .run("show", &["--json"])
        .json();
    for note in ["kind: network", "files: [README]", "schedule: on call"] {
        let output = Files::new(&[("a.yml", &format!("{SERVICE}{note}"))]).run("show", &["--json"]);
        output.assert_says(0, "is ignored");
        assert_eq!(
            output.json()["containers"][0]["fingerprint"],
            plain["containers"][0]["fingerprint"]
        );
    }
}

#[test]
fn a_pattern_brings_the_resources_that_its_files_use() {
    let shown = run(&[
        "show",
        "config-examples/stack",
        "--pattern",
        "db.yml",
        "--json",
    ])
    .json();
    let entries = shown["containers"].as_array().unwrap().iter();
    let names: Vec<&str> = entries
        .map(|entry| entry["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, ["backend", "db", "db-data", "db-password"]);
    assert!(!shown.to_string().contains("change-me"));
}

#[test]
fn a_directory_has_options_and_flags_win() {
    let options = "\u{feff}flavor: edpm\r\nconfig_patterns: [a.yml]\r\nlog_base_path: logs\r\nrollback: false\r\n";
    let files = Files::new(&[
        (".container-manage.yml", options),
        ("step_1/a.yml", SERVICE),
        ("step_1/b.yml", SERVICE),
    ]);
    let shown = files.run("show", &["--json"]).json();
    assert_eq!(shown["containers"].as_array().unwrap().len(), 1);
    assert_eq!(shown["containers"][0]["unit_name"], "edpm_a.service");

    let step = files.path().join("step_1");
    let shown = run(&[
        "show",
        "--flavor=tripleo",
        "--pattern=b",
        "--",
        step.to_str().unwrap(),
    ])
    .stdout;
    assert!(!shown.contains("--name=a"));
    assert!(
        shown.contains(&format!("path={}/logs/b.log", files.path().display())),
        "{shown}"
    );
}

#[test]
fn a_mistake_in_the_options_is_placed() {
    for (text, said) in [
        ("flavour: plain", "did you mean `flavor`"),
        ("flavor: vanilla", "invalid value 'vanilla'"),
        ("keep_going: perhaps", "must be true or false"),
        ("show_secrets: true", "a directory has no option"),
        ("log_max_size: 5", "10k or more"),
        ("[plain]", "options are a mapping"),
    ] {
        let output =
            Files::new(&[(".container-manage.yml", text), ("a.yml", SERVICE)]).run("validate", &[]);
        output.assert_says(2, ".container-manage.yml:1:1");
        output.assert_says(2, said);
    }
}

#[test]
fn sockets_are_for_services_and_take_no_port_twice() {
    for (keys, error) in [
        ("sockets: 80", "only a service"),
        (
            "restart: always\nsockets: 80\nports: ['80:8080']",
            "listened at twice",
        ),
        ("restart: always\nsockets: ['80:8080']", "not an address"),
    ] {
        let files = Files::new(&[("a.yml", &format!("image: a\n{keys}"))]);
        files.run("validate", &[]).assert_says(2, error);
    }
    let files = Files::new(&[(
        "a.yml",
        "image: a\nrestart: always\nsockets: [53, 53/udp, /run/a%]",
    )]);
    let shown = files.run("show", &[]).stdout;
    let lines = "ListenStream=53\nListenDatagram=53\nListenStream=/run/a%%\n";
    assert!(shown.contains(lines), "{shown}");
}

#[test]
fn options_may_have_any_ending_of_a_definition_but_only_one() {
    let files = Files::new(&[
        (".container-manage.yaml", "flavor: plain"),
        ("a.yml", SERVICE),
    ]);
    let shown = files.run("show", &["--json"]).json();
    assert_eq!(shown["containers"][0]["unit_name"], "container-a.service");
    files.write(".container_manage.json", "{}");
    files.run("show", &[]).assert_says(2, "keep one of the two");
}

#[test]
fn no_step_is_passed_over_in_silence() {
    let files = Files::new(&[
        ("step_1/a.yml", SERVICE),
        ("Step_3/b.yml", SERVICE),
        ("step-4/c.yml", SERVICE),
        ("step_5", "a file"),
        ("steps.old/d.yml", SERVICE),
    ]);
    let output = files.run("validate", &[]);
    for name in ["Step_3", "step-4", "step_5"] {
        output.assert_says(0, &format!("{name}: this is no step"));
    }
    assert!(!output.stderr.contains("steps.old"));
    std::os::unix::fs::symlink("/gone", files.path().join("step_2")).unwrap();
    let output = files.run("validate", &[]);
    output.assert_says(2, "step_2: cannot read this directory");
}

#[test]
fn a_key_without_effect_is_named() {
    for (keys, said) in [
        (
            "pre_stop_exec: x",
            "a job, which has no unit, ignores `pre_stop_exec`",
        ),
        (
            "schedule: daily\npart_of: [a]",
            "a scheduled job ignores `part_of`",
        ),
        (
            "restart: always\nexit_codes: 1",
            "a service ignores `exit_codes`",
        ),
        (
            "net: none\nports: ['80:80']",
            "`ports` has no effect without a network",
        ),
        (
            "net: host\nip: 10.0.0.1",
            "`ip` has no effect with this `net`",
        ),
        (
            "init_path: /init",
            "`init_path` has no effect without `init`",
        ),
    ] {
        let files = Files::new(&[("a.yml", &format!("image: a\n{keys}"))]);
        files.run("validate", &["--strict"]).assert_says(2, said);
    }
    let accepted = "image: a\nnet: host\nports: ['80:80']\nlog_tag: a\nmem_swappiness: 0";
    let files = Files::new(&[("a.yml", accepted)]);
    files.run("validate", &["--strict"]).assert_says(0, "");
}

fn with_sockets(list: &str) -> Files {
    let ports = "ports: ['127.0.0.2:90-92:90-92']";
    let text = format!("image: a\nrestart: always\nsockets: [{list}]\n{ports}");
    Files::new(&[("a.yml", &text)])
}

#[test]
fn sockets_that_overlap_are_an_error_at_their_key() {
    for (list, said) in [
        ("80, '0.0.0.0:80'", "80 overlaps it"),
        ("'[::1]:80', 80", "[::1]:80 overlaps it"),
        ("'[::]:80', 80", "[::]:80 overlaps it"),
        ("'0.0.0.0:53/udp', '127.0.0.1:53/udp'", "overlaps it"),
        ("'[::1]:80', '[::]:80'", "overlaps it"),
        ("'127.0.0.1:80', '[::ffff:127.0.0.1]:80'", "overlaps it"),
        ("92", "in `ports`"),
        ("'127.0.0.2:91'", "in `ports`"),
        ("'0.0.0.0:80', '[::]:80', 443", "443 would get no IPv4"),
    ] {
        let output = with_sockets(list).run("validate", &[]);
        output.assert_says(2, "a.yml:3:1");
        output.assert_says(2, said);
    }
}

#[test]
fn ipv6_leaves_ipv4_alone_only_where_both_have_a_port() {
    for (list, is_ipv6_only) in [
        ("'0.0.0.0:80', '[::]:80'", true),
        ("'[::]:53/udp', '127.0.0.1:53/udp', /run/a", true),
        ("'[::]:80'", false),
        ("'0.0.0.0:80', '[::1]:80', 443", false),
        ("'0.0.0.0:80/udp', '[::]:80'", false),
        ("'127.0.0.1:90', '127.0.0.3:90', 93", false),
    ] {
        let shown = with_sockets(list).run("show", &[]);
        assert_eq!(shown.code, 0, "{}", shown.stderr);
        let has_line = shown.stdout.contains("BindIPv6Only=ipv6-only");
        assert_eq!(has_line, is_ipv6_only, "{list}");
    }
}

#[test]
fn a_projects_options_are_read_or_refused_whatever_its_file_is_called() {
    let project = |option: &str| {
        format!("x-container-manage: {{{option}}}\nservices: {{web: {{image: nginx}}}}\n")
    };
    let files = Files::new(&[]);
    files.write("basic.yml", project("atomic: true"));
    let named = files.run(
        "validate",
        &["--file", "basic.yml", "--project-name", "shop"],
    );
    assert!(
        named
            .stderr
            .contains("basic.yml:1:22: this option would have no effect"),
        "{}",
        named.stderr
    );

    files.write(
        ".env",
        "COMPOSE_FILE=basic.yml\nCOMPOSE_PROJECT_NAME=shop\n",
    );
    assert_eq!(files.run("validate", &[]).code, 0);
    files.write("basic.yml", project("bogus: 1"));
    assert!(
        files
            .run("validate", &[])
            .stderr
            .contains("has no option `bogus`")
    );
}
