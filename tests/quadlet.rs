//! Quadlet files through the real binary, as far as that needs no generator.

mod support;

use std::os::unix::fs::PermissionsExt;

use fastrand::Rng;
use support::{Files, project, run};

const WEB: &str = "[Container]\nImage=app:1\nEnvironment=KEY=hunter2\n";

#[test]
fn a_step_is_of_one_format_unless_its_json_is_said_to_be_data() {
    let files = Files::new(&[("web.container", WEB), ("a.json", r#"{"image": "a"}"#)]);
    files.run("validate", &[]).assert_says(0, "--quadlet");
    let shown = |flags: &[&str]| files.run("show", flags).json()["containers"][0]["name"].clone();
    assert_eq!(shown(&["--json"]), "a");
    assert_eq!(shown(&["--json", "--quadlet"]), "web");
}

#[test]
fn a_new_stack_of_quadlet_files_alone_is_plain() {
    let config_id = |files: &[(&str, &str)], flags: &[&str]| {
        let files = Files::new(files);
        let [shop, state] = ["shop", "state"].map(|name| files.path().join(name));
        let (shop, state) = (shop.to_str().unwrap(), state.to_str().unwrap());
        let shown = run(&[&["show", shop, "--json", "--state-dir", state], flags].concat());
        shown.json()["containers"][0]["config_id"].clone()
    };
    let web = ("shop/web.container", WEB);
    let in_tree = ("shop/step_1/web.container", WEB);
    let options = |text| ("shop/.container-manage.yml", text);
    assert_eq!(config_id(&[web], &[]), "shop");
    assert_eq!(config_id(&[in_tree], &[]), "shop_step1");
    assert_eq!(config_id(&[web, options("settle: 2s")], &[]), "shop");

    assert_eq!(config_id(&[web], &["--compat"]), "tripleo");
    assert_eq!(config_id(&[web], &["--flavor", "tripleo"]), "tripleo");
    assert_eq!(config_id(&[web, options("flavor: edpm")], &[]), "edpm");
    let definition = ("shop/step_2/a.yml", "image: a");
    assert_eq!(config_id(&[in_tree, definition], &[]), "tripleo_step1");
    let exported = ("shop/tripleo_web.container", WEB);
    assert_eq!(config_id(&[exported], &[]), "tripleo");
}

#[test]
fn a_mistake_in_a_drop_in_names_that_file_and_its_line() {
    let drop_in = "[Container]\nEnvironment=A=\"hunter2 \\\n  B=2\n";
    let files = Files::new(&[("web.container", WEB), ("web.container.d/a.conf", drop_in)]);
    let output = files.run("validate", &[]);
    output.assert_says(2, "web.container.d/a.conf:2");
    assert!(!output.stderr.contains("hunter2"));
}

#[test]
fn no_damage_to_a_file_is_a_panic() {
    let sound = std::fs::read(project().join("config-examples/quadlet/web.container")).unwrap();
    let pieces = b"\\\"'%$=[]\n\r\0 ./@:\xff";
    let mut random = Rng::with_seed(1);
    for _ in 0..100 {
        let mut text = sound.clone();
        for _ in 0..4 {
            let place = random.usize(..text.len());
            text[place] = pieces[random.usize(..pieces.len())];
        }
        let files = Files::new(&[]);
        files.write("web.container", &text);
        let output = files.run("validate", &[]);
        assert!([0, 2].contains(&output.code), "{}", output.stderr);
    }
}

#[test]
fn an_export_is_valid_and_private_and_lists_its_losses() {
    let service = r#"{"image": "a", "restart": "always", "volumes": ["/data"], "on_unhealthy": "restart",
        "healthcheck": "true", "environment": {"A": "5% of $B\nmore"}}"#;
    let exec = r#"{"action": "exec", "command": ["db", "true"]}"#;
    let files = Files::new(&[("step_1/db.json", service), ("step_2/poke.json", exec)]);
    let out = Files::new(&[]);
    let target = out.path().to_str().unwrap();
    let said = files.run("export", &[target]).stdout;
    assert_eq!(
        said,
        "db: `on_unhealthy` does not carry over\n\
         db: the anonymous volume /data would be lost: name it\n\
         poke: not exported: Quadlet runs no commands in other containers\n\
         Wrote 2 files.\n"
    );
    let path = out.path().join("step_1/tripleo_db.unit-env");
    let text = std::fs::read_to_string(&path).unwrap();
    assert_eq!(text, "A=\"5% of \\$B\nmore\"\n");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert_eq!(run(&["validate", target]).code, 0);
    files
        .run("export", &[target])
        .assert_says(2, "not an empty directory");
}

#[test]
fn a_socket_that_could_not_serve_its_container_is_an_error_at_its_line() {
    let container = ("web.container", "[Container]\nImage=a\n");
    for line in [
        "ListenStream=80:80",
        "ListenStream=127.0.0.1:8080",
        "[Soket]",
        "junk",
    ] {
        let text = format!("[Socket]\nListenStream=8080\n{line}\n");
        let files = Files::new(&[container, ("web.socket", &text)]);
        files.run("validate", &[]).assert_says(2, "web.socket:3:");
    }
    for (line, unit) in [
        ("Accept=yes", "web@.service"),
        ("Service=other.service", "other.service"),
    ] {
        let text = format!("[Socket]\nListenStream=8080\n{line}\n");
        Files::new(&[container, ("web.socket", &text)])
            .run("validate", &[])
            .assert_says(0, unit);
    }
    let saved = "\u{feff}[Socket]\r\nListenStream = [::1]:80\r\n";
    let files = Files::new(&[container, ("web.socket", saved), ("wbe.socket", saved)]);
    files.run("validate", &[]).assert_says(0, "wbe.socket");
    let both = "[Socket]\nListenStream=0.0.0.0:80\nListenStream=[::]:80\n";
    files.write("web.socket", both);
    files.run("validate", &[]).assert_says(2, "BindIPv6Only");
    for sound in [
        format!("{both}BindIPv6Only=ipv6-only\n"),
        format!("{both}BindIPv6Only=ipv6-only\n").replace("[::]:", ""),
        format!("{both}ReusePort=yes\n"),
        format!("{both}ListenStream=\nListenStream=80\n"),
    ] {
        files.write("web.socket", &sound);
        files.run("validate", &[]).assert_says(0, "wbe.socket");
    }
    files.write("web.socket", "[Socket]\n");
    files.run("validate", &[]).assert_says(2, "listens nowhere");
}
