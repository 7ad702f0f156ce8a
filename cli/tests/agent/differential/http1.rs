//! HTTP/1.1 written and read byte by byte, since a library would refuse or tidy the odd cases.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{
    Received,
    case::{Case, Fields, Framing, Message},
};

type Connection = BufReader<TcpStream>;

fn encode_fields(fields: &Fields) -> Vec<u8> {
    let line =
        |(name, value): &(String, Vec<u8>)| [name.as_bytes(), b": ", value, b"\r\n"].concat();
    fields.iter().flat_map(line).collect()
}

async fn write(
    connection: &mut Connection,
    line: &[&[u8]],
    (message, framing): &(Message, Framing),
    piece_bytes: usize,
) -> Option<()> {
    let mut bytes = [line.concat(), b"\r\n".into(), encode_fields(&message.headers)].concat();
    match framing {
        Framing::None => bytes.extend(b"\r\n"),
        Framing::Close => bytes.extend([b"connection: close\r\n\r\n", &*message.body].concat()),
        Framing::Length => {
            bytes.extend(format!("content-length: {}\r\n\r\n", message.body.len()).bytes());
            bytes.extend(&message.body);
        }
        Framing::Chunks => {
            bytes.extend(b"transfer-encoding: chunked\r\n\r\n");
            for chunk in message.body.chunks(piece_bytes) {
                bytes
                    .extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            }
            bytes.extend([b"0\r\n", &*encode_fields(&message.trailers), b"\r\n"].concat());
        }
    }
    connection.get_ref().set_nodelay(true).ok()?;
    for piece in bytes.chunks(piece_bytes) {
        connection.write_all(piece).await.ok()?;
    }
    Some(())
}

async fn read_line(connection: &mut Connection) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    connection.read_until(b'\n', &mut line).await.ok()?;
    line.strip_suffix(b"\r\n").map(Vec::from)
}

async fn read_fields(connection: &mut Connection) -> Option<Fields> {
    let mut fields = Fields::new();
    loop {
        let line = read_line(connection).await?;
        let Some(colon) = line.iter().position(|byte| *byte == b':') else { return Some(fields) };
        let name = str::from_utf8(&line[..colon]).ok()?.to_lowercase();
        fields.push((name, line[colon + 1..].trim_ascii().into()));
    }
}

async fn read_exactly(connection: &mut Connection, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    connection.read_exact(&mut bytes).await.ok().map(|_| bytes)
}

/// What follows the first line. `unframed` applies where the headers name no framing.
async fn read(connection: &mut Connection, start: &[u8], unframed: Framing) -> Option<Message> {
    let headers = read_fields(connection).await?;
    let mut message = Message { start: start.into(), headers, ..Message::default() };
    if message.header("transfer-encoding").is_some() {
        loop {
            let size = String::from_utf8(read_line(connection).await?).ok()?;
            match usize::from_str_radix(&size, 16).ok()? {
                0 => break,
                length => message.body.extend(read_exactly(connection, length).await?),
            }
            read_line(connection).await?;
        }
        message.trailers = read_fields(connection).await?;
    } else if let Some(length) = message.header("content-length") {
        message.body = read_exactly(connection, length.parse().ok()?).await?;
    } else if unframed == Framing::Close {
        connection.read_to_end(&mut message.body).await.ok()?;
    }
    Some(message.comparable())
}

pub async fn ask(address: SocketAddr, case: &Case) -> Option<Vec<Message>> {
    let connection = &mut BufReader::new(TcpStream::connect(address).await.ok()?);
    write(connection, &[&case.request.0.start, b" HTTP/1.1"], &case.request, case.piece_bytes)
        .await?;
    if case.half_closes {
        connection.shutdown().await.ok()?;
    }
    let mut responses = Vec::new();
    loop {
        let line = read_line(connection).await?;
        let status = line.get(9..12)?;
        let is_interim = status[0] == b'1';
        let is_bodiless = is_interim || case.responses.last()?.1 == Framing::None;
        let unframed = if is_bodiless { Framing::None } else { Framing::Close };
        responses.push(read(connection, status, unframed).await?);
        if !is_interim {
            return Some(responses);
        }
    }
}

pub async fn serve(stream: TcpStream, received: Received, is_http1_only: bool) -> Option<()> {
    let connection = &mut BufReader::new(stream);
    loop {
        let line = read_line(connection).await?;
        let request = read(connection, line.strip_suffix(b" HTTP/1.1")?, Framing::None).await?;
        let case = Case::draw(request.seed()?, is_http1_only);
        received.lock().unwrap().insert(case.seed, request);
        for response in &case.responses {
            let line: [&[u8]; 3] = [b"HTTP/1.1 ", &response.0.start, b" Reason"];
            write(connection, &line, response, case.piece_bytes).await?;
            if response.1 == Framing::Close {
                return None;
            }
        }
    }
}
