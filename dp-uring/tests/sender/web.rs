//! A web server that stands in for the Manager and for a key service.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use dp_uring::testing::TestServer;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::rig::PATIENCE;

pub(crate) struct Web {
    address: SocketAddr,
    scheme: &'static str,
    state: Arc<Mutex<State>>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct State {
    reply: (u16, String),
    requests: Vec<String>,
    stopped: bool,
}

impl Web {
    pub(crate) fn start(reply: Value) -> Self {
        Self::spawn("http", reply, serve)
    }

    #[cfg(feature = "tls")]
    pub(crate) fn start_tls(identity: dp_uring::Identity, reply: Value) -> Self {
        let config = Arc::new(dp_uring::ServerTls { identity, client_ca: None }.load().unwrap());
        Self::spawn("https", reply, move |socket, state| {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            serve(rustls::StreamOwned::new(session, socket), state)
        })
    }

    fn spawn(
        scheme: &'static str,
        reply: Value,
        serve: impl Fn(TcpStream, &Mutex<State>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (listener.local_addr().unwrap(), Arc::<Mutex<State>>::default());
        let mut this = Self { address, scheme, state: state.clone(), thread: None };
        this.reply(200, reply);
        this.thread = Some(thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !state.lock().stopped) {
                // A client may refuse the certificate, or be closed in mid-call.
                _ = socket.set_read_timeout(Some(PATIENCE)).and_then(|()| serve(socket, &state));
            }
        }));
        this
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }

    pub(crate) fn reply(&self, status: u16, body: impl ToString) {
        self.state.lock().reply = (status, body.to_string());
    }

    /// Each request so far, head and body.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        self.state.lock().stopped = true;
        _ = TcpStream::connect(self.address);
        self.thread.take().unwrap().join().unwrap();
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let (mut stream, mut request) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut request)? > "\r\n".len() {}
    let len = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.by_ref().take(len.unwrap_or(0)).read_to_string(&mut request)?;
    let (status, body) = {
        let mut state = state.lock();
        state.requests.push(request);
        state.reply.clone()
    };
    let head =
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    stream.get_mut().flush()
}

/// The Manager's reply that lists these nodes.
pub(crate) fn listing<'a>(servers: impl IntoIterator<Item = &'a TestServer>) -> Value {
    let node = |server: &TestServer| {
        let port = server.address().port();
        json!({"id": port, "ip": "127.0.0.1", "port": port, "protocolType": "TCP", "nodeLoad": null})
    };
    let nodes: Vec<_> = servers.into_iter().map(node).collect();
    let data = json!({"clusterId": 1, "load": 20, "maxPacketLength": null, "nodeList": nodes});
    json!({"success": true, "errMsg": null, "data": data})
}
