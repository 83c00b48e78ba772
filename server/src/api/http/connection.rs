//! One HTTP connection: hyper speaks the protocol, and this keeps the time between requests.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use axum::Router;
use axum::body::HttpBody;
use axum::http::{HeaderValue, Request, header};
use bytes::Bytes;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use qstate_proto::ApiError;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::guard::PastConnectionLimit;
use super::reply::Refusal;
use crate::api::Bounds;
use crate::api::stream::{Alarm, Stream, Traffic};

/// Bounds a request's head, and what hyper buffers. The longest URL that it takes is 64 KiB.
const BUFFER_BYTES: usize = 72 << 10;

pub async fn serve(
    mut stream: Stream,
    router: Router,
    mut is_stopping: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut stop = pin!(async { drop(is_stopping.wait_for(|stopping| *stopping).await) });
    let mut clock = Clock::new(&stream);
    let exchange = Arc::new(Exchange::default());
    let (router, is_spare) = (TowerToHyperService::new(router), stream.permit.is_spare);
    let login = stream.login.clone();
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(login.clone());
        if is_spare {
            request.extensions_mut().insert(PastConnectionLimit);
        }
        exchange.has_unread_body.store(!request.body().is_end_stream(), Relaxed);
        let request =
            request.map(|body| Tracked { body, exchange: exchange.clone(), is_request: true });
        let (response, exchange) = (router.call(request), exchange.clone());
        async move {
            let mut response = response.await?;
            // hyper ends such a connection unannounced, which would fail the caller's next request.
            if exchange.has_unread_body.load(Relaxed) {
                let close = HeaderValue::from_static("close");
                response.headers_mut().insert(header::CONNECTION, close);
            }
            Ok::<_, Infallible>(response.map(|body| Tracked { body, exchange, is_request: false }))
        }
    });
    let ending = {
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_buf_size(BUFFER_BYTES).keep_alive(!is_spare);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
        poll_fn(|context| {
            if !exchange.must_end.load(Relaxed) && stop.as_mut().poll(context).is_ready() {
                exchange.must_end.store(true, Relaxed);
                connection.as_mut().graceful_shutdown();
            }
            if let Poll::Ready(outcome) = connection.as_mut().poll(context) {
                return Poll::Ready(Ok(outcome));
            }
            clock.poll_overdue(context, Arc::strong_count(&exchange) > 1).map(Err)
        })
        .await
    };
    let outcome = match ending {
        // hyper has answered a head that it could not parse. After any other error no one listens.
        Ok(Err(error)) if !error.is_parse() => return Err(io::Error::other(error)),
        Ok(outcome) => outcome.map_err(io::Error::other),
        // An answer here could be taken for that of a request which is just setting out.
        Err(Overdue::Silent) => return stream.shutdown().await,
        Err(Overdue::InHead(refusal)) => {
            stream.write_all(request_timeout(&refusal).as_bytes()).await?;
            Err(io::Error::other(refusal))
        }
    };
    if !exchange.must_end.load(Relaxed) {
        tokio::select! {
            () = stream.close() => {}
            () = stop => {}
        }
    }
    outcome
}

fn request_timeout(refusal: &ApiError) -> String {
    let body = format!("{}\n", json!(Refusal { error: refusal.clone() }));
    format!(
        "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// A request holds a reference to this from its head to the end of its answer, however long and
/// quiet that is. The connection holds the only other one.
#[derive(Default)]
struct Exchange {
    /// The node is stopping.
    must_end: AtomicBool,
    has_unread_body: AtomicBool,
}

/// The body of a request or of its answer. The first tells the exchange when it has all been read,
/// and the second, if it is a stream, ends when the node stops.
struct Tracked<B> {
    body: B,
    exchange: Arc<Exchange>,
    is_request: bool,
}

impl<B: HttpBody<Data = Bytes> + Unpin> HttpBody for Tracked<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Self { body, exchange, is_request } = &mut *self;
        if !*is_request && exchange.must_end.load(Relaxed) && body.size_hint().exact().is_none() {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(body).poll_frame(context));
        if *is_request && frame.is_none() {
            exchange.has_unread_body.store(false, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

enum Overdue {
    Silent,
    InHead(ApiError),
}

/// The deadline for the next request's head, judged from the bytes that pass.
struct Clock {
    bounds: Bounds,
    traffic: Arc<Traffic>,
    /// The counts of `traffic` when the last request ended.
    read: usize,
    written: usize,
    is_in_head: bool,
    /// `None` during a request.
    deadline: Option<Instant>,
    alarm: Alarm,
}

impl Clock {
    fn new(stream: &Stream) -> Self {
        Self {
            bounds: stream.gate.bounds,
            traffic: stream.traffic.clone(),
            read: 0,
            written: 0,
            is_in_head: false,
            deadline: Some(stream.introduce_by),
            alarm: Alarm::new(stream.introduce_by),
        }
    }

    fn poll_overdue(&mut self, context: &mut Context<'_>, is_in_request: bool) -> Poll<Overdue> {
        if is_in_request {
            self.deadline = None;
            return Poll::Pending;
        }
        let (read, written) = (self.traffic.read.load(Relaxed), self.traffic.written.load(Relaxed));
        let deadline = match self.deadline.filter(|_| written == self.written) {
            None => {
                (self.read, self.written, self.is_in_head) = (read, written, false);
                Instant::now() + self.bounds.idle_timeout
            }
            Some(_) if read != self.read && !self.is_in_head => {
                self.is_in_head = true;
                Instant::now() + self.bounds.peer_timeout
            }
            Some(deadline) => deadline,
        };
        self.deadline = Some(deadline);
        ready!(self.alarm.poll_until(context, deadline));
        Poll::Ready(if self.is_in_head {
            Overdue::InHead(self.bounds.too_slow("send a request's head"))
        } else {
            Overdue::Silent
        })
    }
}
