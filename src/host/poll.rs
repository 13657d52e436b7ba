//! The pauses between two looks at the node.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(500);

/// Pauses that start short, so that quick things are seen at once, and grow, so that slow things
/// cost little.
pub struct Poll {
    next: Duration,
}

impl Default for Poll {
    fn default() -> Self {
        Self { next: FIRST }
    }
}

impl Poll {
    /// Waits a little longer than the last time.
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next).await;
        self.next = self.next.mul_f32(1.3).min(LONGEST);
    }
}
