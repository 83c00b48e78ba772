//! What the Kafka source and sink need of librdkafka, made safe.
//!
//! This is built on the `rdkafka` crate's bindings, because its clients lack what these need:
//!
//! - A connect callback, to hold a job to `--allow-host` when brokers name other brokers.
//! - A topic's id, to notice that it has been deleted and made anew.
//! - A batch poll, and a partitioner that is set before there is metadata.
//!
//! A cluster's log needs none of those, and uses the crate's clients.

#![allow(unsafe_code)]

mod admin;
mod consumer;
mod producer;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use admin::{Admin, TopicId};
pub use consumer::{Consumer, Fetched};
use parking_lot::Mutex;
pub use producer::{Producer, Undelivered};
use rdkafka::bindings as sys;
use rdkafka::types::{RDKafkaRespErr as Code, RDKafkaType};

use crate::access::Access;
use crate::job::{Properties, Role, Topic};
use crate::text::{Invalid, excerpt, printable};

/// syslog's level for warnings. Lower is worse.
const WARNING: c_int = 4;

/// The job's settings cannot work on this node, or the brokers have not answered or have refused.
#[derive(Debug, thiserror::Error, derive_more::From)]
#[error("{0}")]
#[from(String, &str, Invalid)]
pub struct KafkaError(pub String);

/// Finds what is wrong with a topic's properties on this node, such as a missing variable or
/// certificate. It connects to nothing.
pub fn probe(topic: &Topic) -> Result<(), Invalid> {
    Client::new(&Topic { brokers: Vec::new(), ..topic.clone() }, None, &[])?;
    Properties::check_protocol(topic.properties.names())
}

/// What a client's callbacks share with its owner.
struct Context {
    access: Option<Access>,
    secrets: Vec<String>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// Why a connection last failed.
    failure: Option<String>,
    /// Why a connection was last refused by the job's own confinement.
    refusal: Option<String>,
    /// The id by which a consumer fetches its topic.
    topic_id: Option<TopicId>,
    /// A producer's first message that has failed for good.
    undelivered: Option<(usize, Code)>,
}

impl Context {
    /// librdkafka's text, fit to be shown.
    fn shown(&self, text: &str) -> String {
        let hide = |text: String, secret: &String| text.replace(secret, "[hidden]");
        printable(&excerpt(self.secrets.iter().fold(text.to_owned(), hide).trim(), 400))
    }
}

struct Client {
    handle: NonNull<sys::rd_kafka_t>,
    context: Arc<Context>,
    topic: CString,
}

impl Client {
    /// It connects in the background. `extra` overrides the topic's properties.
    fn new(
        topic: &Topic,
        access: Option<&Access>,
        extra: &[(&str, &str)],
    ) -> Result<Self, Invalid> {
        access.map_or(Ok(()), |access| topic.check_access(access))?;
        let name = CString::new(&*topic.name).map_err(|error| error.to_string())?;
        let (mut config, secrets) = topic.properties.resolve()?;
        config.set("bootstrap.servers", topic.brokers.join(","));
        config.extend(extra.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let context =
            Arc::new(Context { access: access.cloned(), secrets, notes: Mutex::default() });
        let refused =
            |why: &str| Invalid(format!("cannot make a Kafka client: {}", context.shown(why)));
        let config = config.create_native_config().map_err(|error| refused(&error.to_string()))?;

        prepare_openssl();
        let mut error = [0; 512];
        // SAFETY: the configuration is live, and `context` outlives the client that calls back to it.
        let handle = unsafe {
            sys::rd_kafka_conf_set_opaque(config.ptr(), Arc::as_ptr(&context).cast_mut().cast());
            sys::rd_kafka_conf_set_log_cb(config.ptr(), Some(on_log));
            if access.is_some() {
                sys::rd_kafka_conf_set_connect_cb(config.ptr(), Some(connect_if_allowed));
            }
            let kind = match topic.properties.role {
                Role::Consumer => RDKafkaType::RD_KAFKA_CONSUMER,
                Role::Producer => {
                    sys::rd_kafka_conf_set_dr_msg_cb(config.ptr(), Some(producer::on_delivery));
                    RDKafkaType::RD_KAFKA_PRODUCER
                }
            };
            sys::rd_kafka_new(kind, config.ptr(), error.as_mut_ptr(), error.len())
        };
        // SAFETY: the buffer was zeroed, and librdkafka ends what it writes with a zero.
        let handle =
            NonNull::new(handle).ok_or_else(|| refused(&unsafe { text(error.as_ptr()) }))?;
        // The client has taken it over.
        std::mem::forget(config);
        Ok(Self { handle, context, topic: name })
    }

    fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.handle.as_ptr()
    }

    /// Why the brokers do not answer, as far as that is known.
    fn timeout_reason(&self) -> String {
        let notes = self.context.notes.lock();
        let cause = notes.refusal.as_ref().or(notes.failure.as_ref());
        format!("no answer from Kafka{}", cause.map(|it| format!(": {it}")).unwrap_or_default())
    }

    /// Called when the brokers have answered, so that old failures are not blamed for new ones.
    fn clear_failures(&self) {
        let mut notes = self.context.notes.lock();
        (notes.failure, notes.refusal) = (None, None);
    }
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Client {}

impl Drop for Client {
    /// Closing waits for the client's threads, which may be stuck in a name lookup, so it is left to
    /// a thread of its own.
    fn drop(&mut self) {
        let handle = self.ptr().expose_provenance();
        let context = std::mem::ManuallyDrop::new(self.context.clone());
        let _ = std::thread::Builder::new().name("kafka-close".into()).spawn(move || {
            // SAFETY: all that was made from the client is declared, and so dropped, before it.
            unsafe { sys::rd_kafka_destroy(ptr::with_exposed_provenance_mut(handle)) };
            drop(std::mem::ManuallyDrop::into_inner(context));
        });
    }
}

/// Something of librdkafka's, with the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or is the caller's to free with `free`.
    unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Result<Self, KafkaError> {
        Ok(Self(NonNull::new(pointer).ok_or("librdkafka has refused a call")?, free))
    }

    fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

// SAFETY: nothing of librdkafka's is tied to a thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: as `new` was promised.
        unsafe { self.1(self.ptr()) }
    }
}

/// It must precede any client. By default OpenSSL frees its tables at exit, under the clients that
/// are still closing.
pub fn prepare_openssl() {
    const OPENSSL_INIT_NO_ATEXIT: u64 = 0x0008_0000;
    unsafe extern "C" {
        fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
    }
    // SAFETY: it takes null for no settings, and any thread may call it any number of times.
    unsafe { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, ptr::null()) };
}

/// Logs a line of librdkafka's. Every client tells of each attempt to connect, so an outage would flood the log.
pub fn warn(line: &str) {
    const GAP: Duration = Duration::from_secs(5);
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    if last.is_some_and(|it| it.elapsed() < GAP) {
        return tracing::debug!("Kafka: {line}");
    }
    *last = Some(Instant::now());
    tracing::warn!("Kafka: {line}");
}

/// Runs on librdkafka's threads, as soon as the logged event happens.
unsafe extern "C" fn on_log(
    client: *const sys::rd_kafka_t,
    level: c_int,
    facility: *const c_char,
    line: *const c_char,
) {
    if client.is_null() {
        return;
    }
    // SAFETY: a client's opaque is its context, and the texts last for this call.
    let (context, facility, line) =
        unsafe { (&*sys::rd_kafka_opaque(client).cast::<Context>(), text(facility), text(line)) };
    // A line starts with the name of its thread.
    let line = line.split_once("]: ").map_or(&*line, |(_, rest)| rest);
    if let Some(id) = consumer::adopted_id(line) {
        context.notes.lock().topic_id = Some(id);
    } else if level <= WARNING && facility != "ERROR" {
        let line = context.shown(line);
        warn(&line);
        if facility == "FAIL" {
            context.notes.lock().failure = Some(line);
        }
    }
}

/// Brokers name other brokers, so a confined job's hosts are checked at each connection.
unsafe extern "C" fn connect_if_allowed(
    socket: c_int,
    address: *const libc::sockaddr,
    length: c_int,
    broker: *const c_char,
    context: *mut c_void,
) -> c_int {
    // SAFETY: a client's opaque is its context, and the name lasts for this call.
    let (context, broker) = unsafe { (&*context.cast::<Context>(), text(broker)) };
    let broker = match broker.rsplit_once(':') {
        Some((ipv6, port)) if ipv6.contains(':') && !ipv6.starts_with('[') => {
            format!("[{ipv6}]:{port}")
        }
        _ => broker,
    };
    if let Some(Err(refusal)) = context.access.as_ref().map(|access| access.check_host(&broker)) {
        context.notes.lock().refusal = Some(refusal.0);
        return libc::EACCES;
    }
    // SAFETY: these are the arguments that librdkafka would itself have given.
    if unsafe { libc::connect(socket, address, length as libc::socklen_t) } == 0 {
        return 0;
    }
    let code = std::io::Error::last_os_error().raw_os_error();
    code.filter(|code| *code != libc::EINPROGRESS).unwrap_or(0)
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

fn describe(code: Code) -> String {
    // SAFETY: it returns a C string for any code.
    unsafe { text(sys::rd_kafka_err2str(code)) }
}
