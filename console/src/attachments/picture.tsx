// An attachment that is an image.
import { type ComponentProps, useEffect, useState } from "react";

/** Not SVG: opened in a tab, its URL would be a page of the console's origin. */
export const isPicture = (name: string) => /\.(png|jpe?g|gif|webp)$/i.test(name);

/** Browsers tell these formats apart by their content, and never show one as a page. */
export function Picture({
  content,
  ...rest
}: { content: Blob } & Omit<ComponentProps<"img">, "content">) {
  const [url, setUrl] = useState<string>();
  useEffect(() => {
    const made = URL.createObjectURL(new Blob([content], { type: "image/png" }));
    setUrl(made);
    return () => URL.revokeObjectURL(made);
  }, [content]);
  return url && <img src={url} {...rest} />;
}
