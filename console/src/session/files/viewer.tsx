// One file: highlighted text, an image, or a note that it is binary.
import { Binary, Download } from "lucide-react";
import { useEffect, useMemo, useState } from "react";
import { api } from "../../api/client";
import { Button } from "../../ui/button";
import { Highlighted, languageOf } from "../../ui/highlight";
import { Empty } from "../../ui/layout";
import { decode, imageType, nameOf, readable } from "./content";
import { fileSize } from "./folder";

const MAX_TEXT_BYTES = 2 ** 20;
const MAX_IMAGE_BYTES = 20 * 2 ** 20;

export interface Content {
  path: string;
  /** The start of the file. */
  bytes: Uint8Array<ArrayBuffer>;
  size: number;
}

export async function readFile(id: string, path: string, signal: AbortSignal): Promise<Content> {
  const query = { path, wake: false, limit: imageType(path) ? MAX_IMAGE_BYTES : MAX_TEXT_BYTES };
  const response = await api.getRaw("/v1/sessions/{id}/fs/file", { path: { id }, query, signal });
  const bytes = new Uint8Array(await response.arrayBuffer());
  const size = Math.max(Number(response.headers.get("x-berth-file-size")), bytes.length);
  return { path, bytes, size };
}

function Picture({ content, onError }: { content: Content; onError: () => void }) {
  const { bytes, path } = content;
  const [url, setUrl] = useState<string>();
  const [dimensions, setDimensions] = useState("");
  useEffect(() => {
    const made = URL.createObjectURL(new Blob([bytes], { type: imageType(path) }));
    setUrl(made);
    return () => URL.revokeObjectURL(made);
  }, [bytes, path]);
  return (
    <figure className="files-scroll files-picture" tabIndex={0}>
      <img
        src={url}
        alt={readable(nameOf(path))}
        onError={onError}
        onLoad={({ currentTarget: image }) => {
          // Otherwise "Open image in new tab" would show an SVG as a page of the console's origin.
          URL.revokeObjectURL(image.src);
          setDimensions(`${image.naturalWidth} × ${image.naturalHeight} · `);
        }}
      />
      <figcaption className="muted">
        {dimensions}
        {fileSize(content.size)}
      </figcaption>
    </figure>
  );
}

function Text({ text, path }: { text: string; path: string }) {
  const numbers = useMemo(
    () =>
      text
        .split("\n")
        .map((_, at) => at + 1)
        .join("\n"),
    [text],
  );
  return (
    <div className="files-scroll" role="group" aria-label="Contents" tabIndex={0}>
      <div className="files-text">
        <pre aria-hidden>{numbers}</pre>
        <pre>
          <Highlighted text={text} language={languageOf(path)} />
        </pre>
      </div>
    </div>
  );
}

export function Viewer({ content, download }: { content: Content; download: () => void }) {
  const { path, bytes, size } = content;
  const [isBroken, setBroken] = useState(false);
  const text = useMemo(() => decode(bytes.subarray(0, MAX_TEXT_BYTES)), [bytes]);
  if (size === 0) return <Empty>This file is empty.</Empty>;
  if (imageType(path) && size === bytes.length && !isBroken) {
    return <Picture content={content} onError={() => setBroken(true)} />;
  }
  if (text === undefined) {
    const button = (
      <Button icon={Download} onClick={download}>
        Download {fileSize(size)}
      </Button>
    );
    const title = size > MAX_IMAGE_BYTES && imageType(path) ? "Too large to show" : "Binary file";
    return <Empty icon={Binary} title={title} action={button} />;
  }
  return (
    <>
      <Text text={text} path={path} />
      {size > MAX_TEXT_BYTES && (
        <p className="files-note">
          Showing the first {fileSize(MAX_TEXT_BYTES)} of {fileSize(size)}. Download the file to see
          it all.
        </p>
      )}
    </>
  );
}
