//! What a container or an exec printed, in bounded memory.

use std::collections::VecDeque;

use containers_api::conn::hyper::Body;
use futures_util::StreamExt;

use super::errors::unanswered;
use crate::host::Result;
use crate::spec::realm::Realm;

const MAX_BYTES: usize = 16 << 10;
const HEADER: usize = 8;

/// Takes the headers out of a stream of output frames.
#[derive(Default)]
pub struct Frames {
    header: Vec<u8>,
    left_in_frame: usize,
}

impl Frames {
    /// The output in the next piece of the stream. Each frame has a header that ends in its length.
    /// Standard output and standard error stay interleaved.
    pub fn unpack(&mut self, mut chunk: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        while let Some((first, rest)) = chunk.split_first() {
            if self.left_in_frame == 0 {
                self.header.push(*first);
                chunk = rest;
                if self.header.len() == HEADER {
                    let length = self.header.drain(..).skip(4);
                    self.left_in_frame = length.fold(0, |n, byte| (n << 8) | usize::from(byte));
                }
            } else {
                let (payload, rest) = chunk.split_at(self.left_in_frame.min(chunk.len()));
                output.extend(payload);
                self.left_in_frame -= payload.len();
                chunk = rest;
            }
        }
        output
    }
}

/// The last bytes of a stream of output frames.
#[derive(Default)]
pub struct Tail {
    frames: Frames,
    bytes: VecDeque<u8>,
    truncated: bool,
}

impl Tail {
    /// Reads a stream to its end. What came before an error is kept.
    pub async fn read(&mut self, mut body: Body, realm: &Realm) -> Result<()> {
        while let Some(chunk) = body.next().await {
            self.feed(&chunk.map_err(|cause| unanswered(cause, realm))?);
        }
        Ok(())
    }

    fn feed(&mut self, chunk: &[u8]) {
        self.bytes.extend(self.frames.unpack(chunk));
        let excess = self.bytes.len().saturating_sub(MAX_BYTES);
        self.bytes.drain(..excess);
        self.truncated |= excess > 0;
    }

    /// What was kept, in whole lines if the start was dropped.
    pub fn text(&self) -> String {
        let bytes = Vec::from(self.bytes.clone());
        let text = String::from_utf8_lossy(&bytes);
        if !self.truncated {
            return text.into_owned();
        }
        // A line that was cut could begin with the end of a password, which masking would not know.
        let (_, whole_lines) = text.split_once('\n').unwrap_or_default();
        whole_lines.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(payload: &str) -> Vec<u8> {
        [
            &[1, 0, 0, 0],
            &(payload.len() as u32).to_be_bytes()[..],
            payload.as_bytes(),
        ]
        .concat()
    }

    #[test]
    fn frames_may_be_split_anywhere() {
        let stream = [frame("one\n"), frame(""), frame("two\n")].concat();
        for size in 1..stream.len() {
            let mut tail = Tail::default();
            for chunk in stream.chunks(size) {
                tail.feed(chunk);
            }
            assert_eq!(tail.text(), "one\ntwo\n");
        }
    }

    #[test]
    fn a_flood_keeps_only_its_last_whole_lines() {
        let mut tail = Tail::default();
        tail.feed(&frame(&format!("{}\nlast\n", "x".repeat(1 << 20))));
        assert_eq!(tail.bytes.len(), MAX_BYTES);
        assert_eq!(tail.text(), "last\n");
    }
}
