//! What the journal keeps of containers and units that are gone.

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::podman::program;
use crate::host::Result;
use crate::host::engine::LogRequest;
use crate::host::init::Crash;
use crate::spec::realm::Realm;

/// systemd's "Scheduled restart job".
const RESTART_MESSAGE: &str = "MESSAGE_ID=5eb03494b6584870a536b337290809b3";

#[derive(Deserialize)]
struct Restart {
    #[serde(rename = "UNIT", alias = "USER_UNIT")]
    unit: String,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    microseconds: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Line {
    message: Message,
    container_id_full: String,
    container_partial_message: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Message {
    Text(String),
    Bytes(Vec<u8>),
}

/// Anybody may log under any name, and the journal vouches only for the sender.
fn from_owner(realm: &Realm) -> String {
    format!("_UID={}", realm.user.as_ref().map_or(0, |user| user.uid))
}

/// As `Init::crashes`.
pub fn crashes(realm: &Realm, units: &[String]) -> Vec<Crash> {
    if units.is_empty() {
        return Vec::new();
    }
    let field = if realm.is_rootless() {
        "USER_UNIT"
    } else {
        "UNIT"
    };
    let mut filters = Vec::from_iter(units.iter().map(|unit| format!("{field}={unit}")));
    filters.push(from_owner(realm));
    let mut arguments = vec!["--quiet", "--output=json", "--lines=1000", RESTART_MESSAGE];
    arguments.extend(filters.iter().map(String::as_str));
    let said = program::ask(realm, "journalctl", &arguments, &[])
        .map(|it| it.output)
        .unwrap_or_default();
    let crashes = said.lines().filter_map(|line| {
        let restart: Restart = serde_json::from_str(line).ok()?;
        Some(Crash {
            time: DateTime::from_timestamp_micros(restart.microseconds.parse().ok()?)?,
            unit: restart.unit,
        })
    });
    crashes.collect()
}

/// As `Engine::stream_journal`.
pub async fn container_lines(
    realm: &Realm,
    name: &str,
    request: &LogRequest,
    sink: &mut dyn FnMut(&str, &[u8]) -> bool,
) -> Result<()> {
    let moment = |time: DateTime<Utc>| {
        format!(
            "@{}.{:06}",
            time.timestamp(),
            time.timestamp_subsec_micros()
        )
    };
    let mut arguments = vec![
        "--quiet".to_owned(),
        "--all".to_owned(),
        "--output=json".to_owned(),
        format!("CONTAINER_NAME={name}"),
        from_owner(realm),
    ];
    arguments.extend(request.since.map(|it| format!("--since={}", moment(it))));
    arguments.extend(request.tail.map(|it| format!("--lines={it}")));
    program::read_lines(realm, "journalctl", &arguments, &mut |json| {
        let Ok(line) = serde_json::from_str::<Line>(json) else {
            return true;
        };
        let mut bytes = match line.message {
            Message::Text(text) => text.into_bytes(),
            Message::Bytes(bytes) => bytes,
        };
        if line.container_partial_message.is_none() && !bytes.ends_with(b"\n") {
            bytes.push(b'\n');
        }
        sink(&line.container_id_full, &bytes)
    })
    .await
}
