//! Deadlines, retries and polling.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Error, Result};

const PAUSES: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_millis(300),
    Duration::from_secs(1),
];

pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let no_answer = |_| {
        Error::transient(format!(
            "no answer within {}",
            humantime::format_duration(limit)
        ))
    };
    timeout(limit, call).await.map_err(no_answer)?
}

/// Repeats a call that is safe to repeat.
pub async fn repeating<T>(what: &str, call: impl AsyncFn() -> Result<T>) -> Result<T> {
    looking_again(what, call, async || Ok(None)).await
}

/// After each transient failure, asks `took_effect` whether the call went through before making it again.
pub async fn looking_again<T>(
    what: &str,
    call: impl AsyncFn() -> Result<T>,
    took_effect: impl AsyncFn() -> Result<Option<T>>,
) -> Result<T> {
    let mut pauses = PAUSES.into_iter();
    loop {
        tracing::debug!("{what}");
        let error = match call().await {
            Err(error) if error.is_transient() => error,
            other => return other.map_err(|error| error.during(what)),
        };
        let pause = pauses.next();
        sleep(pause.unwrap_or_default()).await;
        match took_effect().await {
            Ok(Some(value)) => return Ok(value),
            Ok(None) if pause.is_some() => tracing::debug!("trying again to {what}: {error}"),
            _ => return Err(error.during(what)),
        }
    }
}

/// Pauses that start short, so that quick things are seen at once, and grow, so that slow things cost little.
pub struct Poll(Duration);

impl Default for Poll {
    fn default() -> Self {
        Self(Duration::from_millis(20))
    }
}

impl Poll {
    pub async fn pause(&mut self) {
        sleep(self.0).await;
        self.0 = self.0.mul_f32(1.3).min(Duration::from_millis(500));
    }
}
