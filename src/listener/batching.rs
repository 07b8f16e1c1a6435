//! Joins an HTTP/2 connection's writes.
//!
//! h2 flushes after every DATA frame, so each delivery would cost a TLS record and a system call. Here a flush waits
//! for the end of the connection's turn, in which it has written the frames of all streams that were woken together.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Large lists then take few system calls.
pub(super) const BATCH_BYTES: usize = 128 * 1024;
/// Spares most batches the copies of a growing buffer.
const USUAL_BATCH_BYTES: usize = 32 * 1024;

/// A handle for hyper, and a clone of it for the task that drives the connection.
pub(super) struct Batched<S>(Arc<Mutex<Inner<S>>>);

struct Inner<S> {
    stream: S,
    pending: Vec<u8>,
    written: usize,
    flush: Flush,
}

enum Flush {
    Idle,
    Due,
    Failed(io::ErrorKind),
}

impl<S> Clone for Batched<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> Batched<S> {
    pub fn new(stream: S) -> Self {
        Self(Arc::new(Mutex::new(Inner { stream, pending: Vec::new(), written: 0, flush: Flush::Idle })))
    }

    /// To be called after each poll of the connection.
    pub fn flush_batch(&self, context: &mut Context<'_>) {
        let mut inner = self.0.lock();
        if !matches!(inner.flush, Flush::Due) {
            return;
        }
        match inner.poll_flush(context) {
            Poll::Pending => {}
            // Idle connections are many, so they keep no buffer.
            Poll::Ready(Ok(())) => (inner.flush, inner.pending) = (Flush::Idle, Vec::new()),
            Poll::Ready(Err(error)) => {
                inner.flush = Flush::Failed(error.kind());
                context.waker().wake_by_ref();
            }
        }
    }
}

impl<S: AsyncWrite + Unpin> Inner<S> {
    fn check(&self) -> io::Result<()> {
        if let Flush::Failed(kind) = self.flush { Err(kind.into()) } else { Ok(()) }
    }

    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.pending.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.pending[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.written += written,
            }
        }
        self.pending.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(context))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Batched<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut inner = self.0.lock();
        inner.check()?;
        Pin::new(&mut inner.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Batched<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut inner = self.0.lock();
        inner.check()?;
        if inner.pending.len() >= BATCH_BYTES {
            ready!(inner.poll_drain(context))?;
        }
        let before = inner.pending.len();
        if before == 0 {
            inner.pending.reserve(USUAL_BATCH_BYTES);
        }
        for slice in slices {
            let room = BATCH_BYTES - inner.pending.len();
            inner.pending.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        inner.flush = Flush::Due;
        Poll::Ready(Ok(inner.pending.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.lock().check())
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut inner = self.0.lock();
        ready!(inner.poll_flush(context))?;
        Pin::new(&mut inner.stream).poll_shutdown(context)
    }
}
