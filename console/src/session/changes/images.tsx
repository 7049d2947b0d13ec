// An image before and after.
import { useQuery } from "@tanstack/react-query";
import { useEffect, useRef, useState } from "react";
import { COSTLY } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { imageType } from "../files/content";
import { bytes } from "./file-rows";
import { type File, reveal } from "./files";
import { fetchContent } from "./use-changes";
import { useReview } from "./use-review";

function Picture({ title, version }: { title: string; version: Schemas["FileVersion"] }) {
  const { id } = useReview();
  const { object, path, has_content } = version;
  const { data, error } = useQuery({
    ...COSTLY,
    queryKey: ["changed image", id, object],
    queryFn: async ({ signal }) => (await fetchContent(id, object, signal)).blob(),
    enabled: has_content,
    gcTime: 60_000,
  });
  const image = useRef<HTMLImageElement>(null);
  const [dimensions, setDimensions] = useState<string | null>();
  useEffect(() => {
    const element = image.current;
    if (!data || !element) return;
    const url = URL.createObjectURL(new Blob([data], { type: imageType(path) ?? "image/png" }));
    element.src = url;
    element
      .decode()
      .then(
        () => setDimensions(`${element.naturalWidth} × ${element.naturalHeight}`),
        () => setDimensions(null),
      )
      // Opened in a tab, an SVG would be a page of the console's origin. So its URL does not last.
      .finally(() => URL.revokeObjectURL(url));
  }, [data, path]);
  const problem = !has_content
    ? "Too large to show."
    : (error?.message ?? (dimensions === null && "The browser cannot show this image."));
  return (
    <figure className={title === "Before" ? "removed" : "added"}>
      <div>
        {problem || <img ref={image} alt={`${title}: ${reveal(path)}`} hidden={!dimensions} />}
      </div>
      <figcaption>
        <strong>{title}</strong> {[dimensions, bytes(version.bytes)].filter(Boolean).join(" · ")}
      </figcaption>
    </figure>
  );
}

export const Images = ({ file }: { file: File }) => (
  <div className="review-images">
    {file.old && <Picture key={`old ${file.old.object}`} title="Before" version={file.old} />}
    {file.new && <Picture key={`new ${file.new.object}`} title="After" version={file.new} />}
  </div>
);
