// The images that sandboxes start from. An owner builds and probes them here.
import { Layers } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { size } from "../format";
import { Button } from "../ui/button";
import { CodeField } from "../ui/code-editor";
import { confirm } from "../ui/confirm";
import { Dialog } from "../ui/dialog";
import { SelectField, TextField } from "../ui/fields";
import { Form, useForm } from "../ui/form";
import { Empty, Loaded } from "../ui/layout";
import { Menu } from "../ui/menu";
import { type Column, Table } from "../ui/table";
import { Age } from "../ui/time";
import { useCurrentUser } from "../user";
import { BUILT_IN_POOL } from "./settings";

type Image = Schemas["Image"];

export const usePools = () => useGet("/v1/code/runners/self-hosted/pools").data ?? [];

/** Starts a build, and shows the session that runs it. */
function useBuild() {
  const [, navigate] = useLocation();
  return async (name: string, pool: string, body: Schemas["ImageBuild"]) => {
    const options = { path: { name }, query: { pool }, body };
    navigate(`/sessions/${(await api.post("/v1/images/{name}/build", options)).session_id}`);
  };
}

/** Thrown when the user turns back, so that the form keeps what was typed. */
const NOT_REPLACED = "Nothing was built. Choose another name to keep the existing image.";

function BuildForm({ images }: { images: Image[] }) {
  const form = useForm("new image", { name: "", from: "", pool: BUILT_IN_POOL, recipe: "" });
  const pools = usePools().filter(({ isolation }) => !["process", "sidecar"].includes(isolation));
  const build = useBuild();
  const names = [...new Set(images.map(({ name }) => name))];
  const submit = async ({ from, pool, recipe }: typeof form.values) => {
    const name = form.values.name.trim().toLowerCase();
    const body = "New sessions of the environments that use it get the new one.";
    const question = { title: `Replace the image “${name}”?`, body, action: "Replace" };
    if (names.includes(name) && !(await confirm(question))) throw new Error(NOT_REPLACED);
    await build(name, pool, { from: from || null, recipe: recipe || null });
  };
  return (
    <Form form={form} submit={submit} button="Build">
      <div className="fields">
        <TextField {...form.field("name")} label="Name" required />
        <SelectField
          {...form.field("from")}
          label="Start from"
          options={[
            { value: "", title: "A minimal system" },
            ...names.map((name) => ({ value: name, title: name })),
          ]}
        />
        {pools.length > 1 && (
          <SelectField
            {...form.field("pool")}
            label="Pool"
            options={pools.map(({ pool_id, name }) => ({ value: pool_id, title: name }))}
          />
        )}
      </div>
      <CodeField
        {...form.field("recipe")}
        label="Recipe"
        language="shell"
        rows={8}
        placeholder="Such as: apt-get update && apt-get install -y postgresql"
        hint="A bash script that runs as root. Leave it empty to build the image named default from berth's own recipe."
      />
    </Form>
  );
}

export function Images() {
  const images = useGet("/v1/images", { refreshSecs: 15 });
  const pools = usePools();
  const build = useBuild();
  const isOwner = useCurrentUser().role === "owner";
  const [isBuilding, setBuilding] = useState(false);
  const probe = ({ name, pool_id }: Image) => build(name, pool_id ?? BUILT_IN_POOL, { from: name });
  const columns: (Column<Image> | false)[] = [
    { title: "Name", cell: ({ name }) => <strong>{name}</strong> },
    {
      title: "Registries",
      cell: ({ registries = [] }) =>
        registries.length === 0 ? (
          <span className="muted">None found</span>
        ) : (
          <span title={registries.flatMap(({ hosts }) => hosts).join("\n")}>
            {registries.map(({ tool }) => tool).join(", ")}
          </span>
        ),
    },
    pools.length > 1 && {
      title: "Pool",
      cell: ({ pool_id }) => pools.find((pool) => pool.pool_id === pool_id)?.name ?? "All",
    },
    { title: "Stored", cell: (image) => <Age time={image.created_at} /> },
    {
      title: "Size",
      numeric: true,
      cell: ({ layers }) => size(layers.reduce((sum, { bytes }) => sum + bytes, 0)),
    },
    isOwner && {
      title: "",
      cell: (image) => (
        <Menu
          label={`Actions for ${image.name}`}
          items={[{ title: "Find its package registries", run: () => probe(image) }]}
        />
      ),
    },
  ];
  const empty = (
    <Empty icon={Layers} title="No images yet">
      The default image is built when the first session starts.
    </Empty>
  );
  return (
    <Loaded from={images}>
      {(rows) => (
        <>
          <Table
            columns={columns}
            rows={rows}
            rowKey={(it) => it.name + it.pool_id}
            empty={empty}
          />
          {isOwner && (
            <div className="row spread">
              <small>
                To bring an image from your machine or a registry, use{" "}
                <code>berth image import</code> or <code>berth image pull</code>.
              </small>
              <Button onClick={() => setBuilding(true)}>Build an image</Button>
            </div>
          )}
          <Dialog
            title="Build an image"
            wide
            isOpen={isBuilding}
            onClose={() => setBuilding(false)}
          >
            <BuildForm images={rows} />
          </Dialog>
        </>
      )}
    </Loaded>
  );
}
