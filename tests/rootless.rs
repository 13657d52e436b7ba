//! What `--rootless` changes without a node: units, and the keys that need root.

mod support;

use support::Files;

const SERVICE: &str = "image: a\nrestart: always\n";

#[test]
fn a_users_unit_names_only_what_a_user_has() {
    let files = Files::new(&[
        ("db.yml", SERVICE),
        (".container-manage.yml", "rootless: true"),
    ]);
    let shown = files.run("show", &["--json"]).json();
    let unit = shown["containers"][0]["unit"].as_str().unwrap();
    let pid_file = format!("/run/user/{}/db.pid", rustix::process::geteuid().as_raw());
    assert!(unit.contains(&format!("PIDFile={pid_file}\n")), "{unit}");
    assert!(unit.ends_with("WantedBy=default.target\n"), "{unit}");
    assert!(unit.contains("systemctl --user show"), "{unit}");
    assert!(!unit.contains("Wants=network-online.target"), "{unit}");
    let command = shown["containers"][0]["argv"].to_string();
    assert!(command.contains(&pid_file), "{command}");
    assert!(!command.contains("=/var/log"), "{command}");
}

#[test]
fn a_key_that_needs_root_is_an_error_at_its_line() {
    let quadlet = "[Container]\nImage=a\n";
    for (name, text, line) in [
        ("a.yml", format!("{SERVICE}oom_score_adj: -1"), 3),
        ("a.yml", format!("{SERVICE}ip: 10.88.0.9"), 3),
        (
            "a.yml",
            format!("{SERVICE}systemd_exec_flags: {{User: db}}"),
            3,
        ),
        ("a.yml", "kind: network\ndriver: macvlan".to_owned(), 2),
        (
            "a.yml",
            "kind: volume\noptions: {type: nfs, device: ':/a'}".to_owned(),
            2,
        ),
        ("a.container", format!("{quadlet}[Service]\nUser=db"), 4),
        (
            "a.container",
            format!("{quadlet}[Install]\nWantedBy=multi-user.target"),
            4,
        ),
        ("a.network", "[Network]\nDriver=ipvlan".to_owned(), 2),
    ] {
        let files = Files::new(&[(name, &text)]);
        assert_eq!(files.run("validate", &[]).code, 0, "{text}");
        files
            .run("validate", &["--rootless"])
            .assert_says(2, &format!("{name}:{line}:"));
    }
    let both = format!("{quadlet}[Install]\nWantedBy=multi-user.target default.target");
    let files = Files::new(&[("a.container", &both)]);
    assert_eq!(files.run("validate", &["--rootless"]).code, 0);
}
