//! What a project is read as. `tests/compose_oracle.rs` holds far more against docker-compose itself.

use proptest::prelude::*;

use crate::input::diagnostic::Severity;
use crate::input::{Loaded, Selection, load};
use crate::spec::blueprint::Blueprint;
use crate::spec::command_line;
use crate::spec::realm::Realm;
use crate::spec::revision::Revision;
use crate::spec::secrets::Secrets;
use crate::{fuzzing, seeded};

/// Reads a directory called `shop`, which has these files.
fn read(files: &[(&str, &str)]) -> Loaded {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("shop");
    for (name, text) in files {
        let path = dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    load(&Selection {
        dir,
        ..Selection::default()
    })
}

/// The `podman create` of one container.
#[track_caller]
fn command(loaded: &Loaded, name: &str, secrets: Secrets) -> String {
    assert!(loaded.is_valid(), "{:?}", loaded.diagnostics);
    let step = &loaded.steps[0];
    let revision = Revision::unresolved(step, step.definition(name).unwrap());
    command_line::create(&Blueprint::new(&revision, name, &Realm::system()), secrets).join(" ")
}

#[test]
fn files_are_merged_with_their_own_paths_and_variables() {
    let loaded = read(&[
        (
            "compose.yaml",
            "
include: [sub/part.yaml]
services:
  web:
    extends: {file: sub/base.yaml, service: base}
    ports: ['80:80']
    cap_add: [NET_ADMIN]
    volumes: [data:/data]
volumes: {data: {name: kept}}",
        ),
        (
            "compose.override.yaml",
            "services: {web: {ports: !override ['81:80'], cap_add: !reset [], environment: {A: false, B: }}}",
        ),
        (".env", "TAG=2\nexport B='two $words' # a comment"),
        (
            "sub/base.yaml",
            "services: {base: {image: 'nginx:${TAG:-1}', volumes: [./conf:/conf], command: sh -c 'a b'}}",
        ),
        (
            "sub/part.yaml",
            "services: {part: {image: team/part, environment: [OWN]}}",
        ),
        ("sub/.env", "OWN=own"),
    ]);
    let web = command(&loaded, "shop-web-1", Secrets::Shown);
    for part in [
        "--publish=81:80",
        "--volume=kept:/data",
        "/shop/sub/conf:/conf",
        "--env=A=false --env=B=two $words",
        "--network=shop_default:alias=web",
        "docker.io/library/nginx:2 sh -c a b",
    ] {
        assert!(web.contains(part), "{part} is not in {web}");
    }
    assert!(
        !web.contains("80:80") && !web.contains("NET_ADMIN"),
        "{web}"
    );
    assert!(command(&loaded, "shop-part-1", Secrets::Shown).contains("--env=OWN=own"));
}

#[test]
fn a_mistake_has_its_line_and_shows_no_value() {
    for (line, message) in [
        ("user: ${UNSET:?}", "UNSET is required"),
        ("env_file: absent.env", "there is no file"),
        ("depends_on: [web]", "cycle"),
        ("depends_on: [nobody]", "no such service"),
        ("extends: web", "extends itself"),
        ("imge: a", "no such key"),
        ("volumes: [data:/data]", "not declared"),
        ("isolation: hyperv", "not supported"),
        ("pre_stop: [{command: 'a ${TOKEN}'}]", "unit file"),
        ("shm_size: ${TOKEN}", "shm_size"),
        ("ports: ['${TOKEN}']", "ports"),
    ] {
        let text = format!("services:\n  web:\n    image: a\n    {line}\n");
        let loaded = read(&[("compose.yaml", &text), (".env", "TOKEN=CANARY")]);
        let error = loaded
            .diagnostics
            .iter()
            .find(|it| it.severity == Severity::Error)
            .expect(line);
        assert!(error.message.contains(message), "{line}: {error:?}");
        assert_eq!(error.place.as_ref().map(|it| it.line), Some(4), "{line}");
        assert!(
            !format!("{:?}", loaded.diagnostics).contains("CANARY"),
            "{line}"
        );
    }
}

#[test]
fn a_variables_value_is_hidden_wherever_it_is_filled_in() {
    let service = "{image: a, command: 'a --pass ${TOKEN}', labels: [a=$TOKEN], environment: [TOKEN], healthcheck: {test: 'ping $TOKEN'}}";
    let loaded = read(&[
        ("compose.yaml", &format!("services: {{web: {service}}}")),
        (".env", "TOKEN=CANARY"),
    ]);
    assert_eq!(
        command(&loaded, "shop-web-1", Secrets::Shown)
            .matches("CANARY")
            .count(),
        4
    );
    assert!(!command(&loaded, "shop-web-1", Secrets::Hidden).contains("CANARY"));
}

#[test]
fn a_value_that_is_split_is_hidden_too() {
    let loaded = read(&[
        (
            "compose.yaml",
            "services: {web: {image: a, command: 'a ${TOKEN}'}}",
        ),
        (".env", "TOKEN=CANARY CAN\\ARY2"),
    ]);
    assert!(command(&loaded, "shop-web-1", Secrets::Hidden).ends_with("a *** ***"));
}

#[test]
fn brackets_and_quotes_may_close_under_their_key() {
    let text = "services:\n  web:\n    image: a\n    command: [\n    \"one\n    two\", three,\n    ]\n    gpus: all\n    volumes: [/a:/a:roz]\n";
    let loaded = read(&[
        ("compose.yaml", text),
        ("compose.override.yaml", "# Nothing yet."),
    ]);
    let web = command(&loaded, "shop-web-1", Secrets::Shown);
    assert!(
        web.ends_with("a one two three")
            && web.contains("--volume=/a:/a --device=nvidia.com/gpu=all"),
        "{web}"
    );
    let broken = read(&[("compose.yaml", &text.replace("    ]", "    {a: b}]"))]);
    let place = broken.diagnostics[0].place.as_ref().unwrap();
    assert_eq!((place.line, place.column), (7, 5));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_project_is_refused_without_a_panic(at: prop::sample::Index, junk in "([\\[\\]{}:,'\"\\\\&*#\n$é-]|!reset |!override |\\$\\{){0,3}") {
        let mut text = include_str!("../../../config-examples/compose/compose.yaml").replace(":?", ":-a");
        let at = text.floor_char_boundary(at.index(text.len()));
        text.replace_range(at..text.ceil_char_boundary(at + 1), &junk);
        fuzzing::compose(&text);
    }
}
