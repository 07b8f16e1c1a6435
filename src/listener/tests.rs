use std::{future::poll_fn, io, pin::pin};

use proptest::collection::vec;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};

use super::batching::Batched;
use crate::properties::for_all;

/// Polls `work` as a connection's task does.
async fn drive<T>(batched: Batched<impl AsyncWrite + Unpin>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        let outcome = work.as_mut().poll(context);
        batched.flush_batch(context);
        outcome
    })
    .await
}

#[test]
fn batched_writes_arrive_whole_and_in_order_without_a_shutdown() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let pattern: Vec<u8> = (0..=250).cycle().take(300_000).collect();
    for_all((vec(1..60_000usize, 1..5), 2000..100_000usize), |(sizes, socket_buffer)| {
        let (near, mut far) = duplex(socket_buffer);
        let (mut batched, sent) = (Batched::new(near), &pattern[..sizes.iter().sum()]);
        let mut received = vec![0; sent.len()];
        let driven = drive(batched.clone(), async {
            let write = async {
                let mut rest = sent;
                for size in &sizes {
                    batched.write_all(rest.split_off(..*size).unwrap()).await?;
                    batched.flush().await?;
                }
                Ok(())
            };
            tokio::try_join!(write, far.read_exact(&mut received))
        });
        // On a paused clock this fires only if nothing else can make progress.
        runtime
            .block_on(async { tokio::time::timeout(std::time::Duration::from_secs(1), driven).await })
            .unwrap()
            .unwrap();
        assert!(received == sent, "the bytes differ");
    });
}

#[tokio::test]
async fn a_flush_that_fails_later_fails_the_connection() {
    let (near, far) = duplex(64);
    drop(far);
    let mut batched = Batched::new(near);
    let failure = drive(batched.clone(), async {
        batched.write_all(b"taken into the batch").await.unwrap();
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        batched.read_u8().await.unwrap_err()
    });
    assert_eq!(failure.await.kind(), io::ErrorKind::BrokenPipe);
}
