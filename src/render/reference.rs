//! The key table as a JSON Schema and as the manual's reference.

use serde_json::{Value as Json, json};

use crate::spec::keys::KEYS;
use crate::spec::settings::{Effect, Key};
use crate::spec::values::Shape;

fn schema_of(shape: Shape) -> Json {
    match shape {
        Shape::Text | Shape::Duration | Shape::Size | Shape::Number => {
            json!({"type": ["string", "number", "null"]})
        }
        Shape::Boolean => json!({"type": ["boolean", "string", "integer", "null"]}),
        Shape::Choice(words) => {
            let booleans = words
                .iter()
                .filter_map(|word| word.parse::<bool>().ok())
                .map(Json::from);
            let listed = json!({"enum": words.iter().map(|word| json!(word)).chain(booleans).chain([json!(""), Json::Null]).collect::<Json>()});
            match words.contains(&"on-failure") {
                true => {
                    json!({"anyOf": [listed, {"type": "string", "pattern": "^on-failure:[0-9]+$"}]})
                }
                false => listed,
            }
        }
        Shape::List => {
            json!({"type": ["array", "string", "number", "null"], "items": {"type": ["string", "number", "null"]}})
        }
        Shape::ListOrMap => json!({"type": ["object", "array", "string", "null"]}),
        Shape::Words => {
            json!({"type": ["array", "string", "boolean", "null"], "items": {"type": ["string", "number", "boolean"]}})
        }
        Shape::Probe => {
            let parts = KEYS.iter().filter_map(|key| {
                Some((
                    key.name.strip_prefix("healthcheck_")?.to_owned(),
                    property(key),
                ))
            });
            let more = [
                ("test".to_owned(), schema_of(Shape::Words)),
                ("disable".to_owned(), schema_of(Shape::Boolean)),
            ];
            json!({"type": ["object", "array", "string", "boolean", "null"], "properties": parts.chain(more).collect::<serde_json::Map<_, _>>()})
        }
        Shape::Dependencies => {
            let when = json!({"enum": ["success", "healthy", "failure", "always"]});
            let edge = json!({
                "type": ["string", "object"], "properties": {"name": {"type": "string"}, "when": when},
                "required": ["name"], "additionalProperties": false,
            });
            json!({"anyOf": [edge, {"type": ["array", "null"], "items": edge}]})
        }
    }
}

fn property(key: &Key) -> Json {
    let mut schema = schema_of(key.shape);
    schema["description"] = key.description.into();
    schema
}

pub fn schema() -> Json {
    let spellings = KEYS.iter().flat_map(|key| {
        key.aliases
            .iter()
            .chain([&key.name])
            .map(move |name| ((*name).to_owned(), property(key)))
    });
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A container-manage definition",
        "type": "object",
        "properties": spellings.collect::<serde_json::Map<_, _>>(),
        "anyOf": [{"required": ["image"]}, {"required": ["action"]}],
    })
}

pub fn keys_as_markdown() -> String {
    let shape = |shape| match shape {
        Shape::Text => "string".to_owned(),
        Shape::Choice(words) => words
            .iter()
            .map(|word| format!("`{word}`"))
            .collect::<Vec<_>>()
            .join(", "),
        Shape::ListOrMap => "mapping or list".to_owned(),
        Shape::Words => "list or string".to_owned(),
        Shape::Probe => "string, list or mapping".to_owned(),
        Shape::Dependencies => "list".to_owned(),
        other => format!("{other:?}").to_lowercase(),
    };
    let sections = [
        (
            Effect::Process,
            "Containers and execs",
            "A change replaces the container, or runs the exec again.",
        ),
        (
            Effect::Container,
            "Containers",
            "A change replaces the container.",
        ),
        (
            Effect::Input,
            "Files",
            "A change to the files' content replaces the container.",
        ),
        (
            Effect::Unit,
            "Units",
            "A change rewrites the unit and keeps the container.",
        ),
        (Effect::Schedule, "Scheduling", "A change restarts nothing."),
    ];
    let section = |(effect, title, consequence)| {
        let row = |key: &Key| {
            let names: Vec<String> = [&key.name]
                .into_iter()
                .chain(key.aliases)
                .map(|name| format!("`{name}`"))
                .collect();
            format!(
                "| {} | {} | {} |\n",
                names.join(", "),
                shape(key.shape),
                key.description
            )
        };
        let rows: String = KEYS
            .iter()
            .filter(|key| key.effect == effect)
            .map(row)
            .collect();
        format!(
            "\n## {title}\n\n{consequence}\n\n| Key and aliases | Value | Meaning |\n|---|---|---|\n{rows}"
        )
    };
    let intro = "# Definition keys\n\nGenerated by `make docs`. [Definitions](definitions.md) explains the files.\n";
    intro.to_owned() + &sections.into_iter().map(section).collect::<String>()
}
