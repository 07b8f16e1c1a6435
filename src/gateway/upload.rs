//! The body of a stream's request, which has to wait whenever its response would.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body::Body as _;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::sleep;

use crate::api::Body;

/// A `Control` wakes only the response, and an upload goes on in another task once that has begun.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub(super) fn pausing(body: Body, must_wait: impl Fn() -> bool + Send + 'static) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let frames = stream::unfold((body, must_wait), |(mut body, must_wait)| async move {
        let frame = body.frame().await?;
        while must_wait() {
            sleep(LOOK_AGAIN).await;
        }
        Some((frame, (body, must_wait)))
    });
    StreamBody::new(frames.fuse()).boxed_unsync()
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, timeout};

    use super::*;
    use crate::api::{empty_body, full_body, read_body};

    #[tokio::test(start_paused = true)]
    async fn data_passes_only_when_it_need_not_wait() {
        let (pause, began) = (Duration::from_secs(5), Instant::now());
        let mut body = pausing(full_body("data"), move || began.elapsed() < pause);
        assert!(timeout(pause / 2, body.frame()).await.is_err());
        assert_eq!(read_body(body, 4).await.unwrap(), "data");
        assert!(pausing(empty_body(), || true).is_end_stream());
    }
}
