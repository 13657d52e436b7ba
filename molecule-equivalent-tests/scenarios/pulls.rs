//! Pulls from a real registry on the node's loopback.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(images_are_pulled_first_with_retries_and_credentials).quick_on(Trixie),
    scenario!(mirrors_short_names_helpers_and_plain_http_work_for_the_daemon_too),
    scenario!(a_pull_goes_to_the_services_storage_whatever_the_caller_has_set),
    scenario!(stacks_that_are_applied_together_take_only_what_was_staged),
];

/// Starts two registries. Port 5000 is open to all, and 5001 serves the same images to `user` with
/// the password `open-sesame`.
pub const REGISTRIES: &str = r#"
printf '[[registry]]\nlocation = "localhost:%s"\ninsecure = true\n' 5000 5001 \
    >/etc/containers/registries.conf.d/test.conf
systemctl stop podman.service
echo 'user:$2b$04$k5UgKUEA557L4CKMAvp9W.tQui287lISTmuCzA5gjaaLzvCHoh11S' >htpasswd
common='version: 0.1, storage: {filesystem: {rootdirectory: /lab/registry}}'
auth='auth: {htpasswd: {realm: test, path: /lab/htpasswd}}'
echo "{$common, http: {addr: '127.0.0.1:5000'}}" >open.yml
echo "{$common, http: {addr: '127.0.0.1:5001'}, $auth}" >closed.yml
systemd-run -q --unit test-open docker-registry serve /lab/open.yml
systemd-run -q --unit test-closed docker-registry serve /lab/closed.yml
await curl -s 127.0.0.1:5000/v2/
await curl -s 127.0.0.1:5001/v2/
for tag in a b c d e; do
    podman push -q localhost/lab:2 localhost:5000/app:$tag
done
"#;

/// Defines `dbms`, in the second step, with this image.
fn define_dbms(node: &Node, image: &str) {
    node.define("step_2/dbms", service("", json!({"image": image})));
}

fn images_are_pulled_first_with_retries_and_credentials(node: &Node) {
    node.sh(REGISTRIES);

    define_dbms(node, "localhost:5000/app:a");
    let report = node.converge().is(0, "dbms:create");
    assert_eq!(report.json["images"][0]["result"], "ok");
    let before = node.identity("dbms");

    node.define("earlier", job("true", json!({})));
    for (image, said) in [
        ("localhost:5000/app:missing", "manifest unknown"),
        ("localhost:5001/app:b", "authentication required"),
    ] {
        define_dbms(node, image);
        let report = node
            .apply("--pull-retries 0")
            .is(1, "dbms:replace:skipped earlier:run:skipped");
        assert_contains(&report.json["images"][0]["error"], said);
        assert_eq!(report.json["changed"], false);
        assert_eq!(node.identity("dbms"), before);
    }
    node.sh("podman login -u user -p open-sesame localhost:5001");
    node.converge().is(0, "dbms:replace earlier:run");
    node.sh("podman logout localhost:5001
             podman login --authfile auth.json -u user -p open-sesame localhost:5001");
    define_dbms(node, "localhost:5001/app:c");
    node.apply("--override dbms.authfile=/lab/auth.json")
        .is(0, "dbms:replace");
    define_dbms(node, "localhost:5001/app:e");
    node.sh(
        "REGISTRY_AUTH_FILE=auth.json container-manage apply steps --settle 0
         podman image exists localhost:5001/app:e",
    );

    define_dbms(node, "localhost:5000/app:d");
    node.sh("systemctl stop test-open
             container-manage apply steps --settle 0 --pull-retries 6 >log 2>&1 &
             await grep -q trying.again log
             systemd-run -q --unit test-open docker-registry serve /lab/open.yml
             wait $!
             systemctl stop test-open");
    node.sh("container-manage remove dbms");
    let report = node.converge().is(0, "dbms:create");
    assert_eq!(report.json["images"], json!([]));
}

/// Gives `mirrored.example` the open registry as its mirror, and `short` an alias. A credential
/// helper knows the password of the closed one.
const INDIRECTIONS: &str = r#"
cat >/etc/containers/registries.conf.d/zz.conf <<'CONF'
credential-helpers = ["lab"]
[aliases]
short = "localhost:5000/app"
[[registry]]
location = "mirrored.example"
[[registry.mirror]]
location = "localhost:5000"
insecure = true
CONF
cat >/usr/bin/docker-credential-lab <<'SH'
#!/bin/sh
echo '{"Username": "user", "Secret": "open-sesame"}'
SH
chmod +x /usr/bin/docker-credential-lab
systemctl stop podman.service
"#;

fn mirrors_short_names_helpers_and_plain_http_work_for_the_daemon_too(node: &Node) {
    node.never_reuse();
    node.sh(REGISTRIES);
    node.sh(INDIRECTIONS);
    let images = [
        ("mirrored", "mirrored.example/app:a"),
        ("short", "short:b"),
        ("helped", "localhost:5001/app:c"),
    ];
    for (name, image) in images {
        node.define(name, service("", json!({"image": image})));
    }
    node.converge()
        .is(0, "helped:create mirrored:create short:create");
    node.converge().is(0, "");

    let plain = json!({"image": "127.0.0.1:5000/app:d"});
    node.define("plain", service("", plain.clone()));
    node.apply("--pull-retries 0").is(1, "plain:create:skipped");
    node.start_daemon("--pull-retries 0");
    let unverified = merged(plain, json!({"tls_verify": false}));
    node.define("plain", service("", unverified));
    node.await_version("plain", "2");
    node.define(
        "late",
        service("", json!({"image": "localhost:5001/app:e"})),
    );
    node.await_version("late", "2");
}

fn a_pull_goes_to_the_services_storage_whatever_the_caller_has_set(node: &Node) {
    node.sh(REGISTRIES);
    node.write(
        "storage.conf",
        "[storage]\ndriver = 'vfs'\ngraphroot = '/lab/other'\nrunroot = '/lab/run'\n",
    );
    define_dbms(node, "localhost:5000/app:a");
    node.sh(
        "CONTAINERS_STORAGE_CONF=/lab/storage.conf CONTAINER_HOST=unix:///lab/none.sock \\
                 container-manage apply steps
             test ! -e other",
    );
    assert_eq!(node.version_of("dbms"), "2");
}

fn stacks_that_are_applied_together_take_only_what_was_staged(node: &Node) {
    node.sh(REGISTRIES);
    node.sh("podman push -q localhost/lab:1 localhost:5000/app:staged");
    for name in ["shop", "blog"] {
        let definition = service("", json!({"image": "localhost:5000/app:staged"}));
        node.write(&format!("all/{name}/{name}.json"), &definition.to_string());
        assert_eq!(
            node.run(&format!("apply all/{name} --flavor plain")).code,
            0
        );
    }
    node.sh("podman push -q localhost/lab:2 localhost:5000/app:staged
             container-manage pull all/shop
             podman push -q localhost/lab:1 localhost:5000/app:staged");
    node.run("apply all --pull newer")
        .is(0, "blog:replace shop:replace");
    assert_eq!(
        [node.version_of("shop"), node.version_of("blog")],
        ["2", "2"]
    );
}
