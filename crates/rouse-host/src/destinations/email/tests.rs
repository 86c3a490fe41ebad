use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use url::Url;

use super::Email;
use crate::destinations::tests::{Contract, Example};

impl Contract for Email {
    const EXAMPLE: Example = Example {
        acts: true,
        ..Example::http(
            "kind = 'email'\nsend = true\nsmtp = 'smtp://{HOST}'\nto = 'owner@example.com'
             user = 'rouse@example.com'\npassword = '{SECRET}'",
            "/text",
        )
    };
}

/// Starts an SMTP server that posts each mail to the contract's web service, and fares as that does.
pub(in crate::destinations) async fn relay_to(url: Url) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = converse(stream, &url).await;
        }
    });
    format!("http://{address}")
}

async fn converse(mut stream: TcpStream, url: &Url) -> std::io::Result<()> {
    TcpStream::connect(url.authority()).await?;
    let (reader, mut writer) = stream.split();
    let (mut lines, mut mail) = (BufReader::new(reader).lines(), None::<String>);
    writer.write_all(b"220 ready\r\n").await?;
    while let Some(line) = lines.next_line().await? {
        let reply = match (&mut mail, line.split(' ').next().unwrap()) {
            (Some(text), ".") => {
                let body = json!({ "text": text.replace("=\n", "") });
                let post = rouse_net::client_for(url)
                    .build()
                    .unwrap()
                    .post(url.clone());
                mail = None;
                match post.json(&body).send().await.unwrap().status().is_success() {
                    true => "250 taken",
                    false => "554 refused",
                }
            }
            (Some(text), _) => {
                *text += &(line + "\n");
                continue;
            }
            (None, "EHLO") => "250-here\r\n250 AUTH PLAIN",
            (None, "AUTH") => "235 welcome",
            (None, "DATA") => {
                mail = Some(String::new());
                "354 go on"
            }
            (None, _) => "250 done",
        };
        writer.write_all(format!("{reply}\r\n").as_bytes()).await?;
    }
    Ok(())
}
