//! Registry credentials that Podman's service would not find: it has neither the caller's environment nor its session.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use podman_api::opts::RegistryAuth;
use serde::Deserialize;

use crate::host::{Error, Result};

#[derive(Deserialize)]
struct AuthFile {
    #[serde(default)]
    auths: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    auth: String,
}

/// `None` leaves the search to Podman, which reads its own default files and credential helpers.
pub fn credentials(reference: &str, authfile: Option<&Path>) -> Result<Option<RegistryAuth>> {
    let chosen = authfile
        .map(Path::to_owned)
        .or_else(|| std::env::var_os("REGISTRY_AUTH_FILE").map(PathBuf::from));
    let session =
        std::env::var_os("XDG_RUNTIME_DIR").map(|dir| Path::new(&dir).join("containers/auth.json"));
    let Some(path) = chosen.or(session.filter(|path| path.exists())) else {
        return Ok(None);
    };
    let bytes = std::fs::read(&path).map_err(|cause| Error::file("read", &path, cause))?;
    let file: AuthFile = serde_json::from_slice(&bytes)
        .map_err(|_| Error::file("read", &path, "it is not an auth file"))?;
    Ok(login_for(&file, reference).map(|(user, password)| {
        RegistryAuth::builder()
            .username(user)
            .password(password)
            .build()
    }))
}

/// The entry with the longest matching scope, as Podman picks it.
fn login_for(file: &AuthFile, reference: &str) -> Option<(String, String)> {
    let covers = |scope: &str| {
        let rest = reference.strip_prefix(scope);
        rest.is_some_and(|rest| {
            rest.starts_with('/') || (scope.contains('/') && rest.starts_with([':', '@']))
        })
    };
    let entries = file
        .auths
        .iter()
        .filter(|(scope, _)| covers(scope.trim_start_matches("https://")));
    let (_, entry) = entries.max_by_key(|(scope, _)| scope.len())?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(&entry.auth).ok()?).ok()?;
    decoded
        .split_once(':')
        .map(|(user, password)| (user.to_owned(), password.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let entry = |login: &str| Entry {
            auth: BASE64_STANDARD.encode(login),
        };
        let auths = [
            ("r.example".to_owned(), entry("all:1")),
            ("r.example/team".to_owned(), entry("team:2:x")),
        ];
        let file = AuthFile {
            auths: auths.into(),
        };
        let user = |reference| {
            login_for(&file, reference).map(|(user, password)| format!("{user} {password}"))
        };
        assert_eq!(user("r.example/team/app:1").as_deref(), Some("team 2:x"));
        assert_eq!(user("r.example/teammate:1").as_deref(), Some("all 1"));
        assert_eq!(user("r.example.org/app:1"), None);
        assert_eq!(user("r.example:5000/app:1"), None);
    }
}
