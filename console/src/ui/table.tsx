import type { ReactNode } from "react";

export interface Column<T> {
  /** Empty for the last column, which has a row's buttons. */
  title: string;
  cell: (row: T) => ReactNode;
  numeric?: boolean;
}

interface Props<T> {
  /** A falsy entry is left out. */
  columns: (Column<T> | false)[];
  rows: T[];
  /** Identifies a row, so that its buttons never pass to the row that takes its place. */
  rowKey: (row: T) => string | number;
  empty: ReactNode;
}

/** On a phone, each row becomes a block with the column's name before each cell. */
export function Table<T>({ rows, rowKey, empty, ...props }: Props<T>) {
  if (rows.length === 0) return empty;
  const columns = props.columns.filter((column) => !!column);
  const align = ({ numeric }: Column<T>) => (numeric ? "numeric" : undefined);
  return (
    <table className="table">
      <thead>
        <tr>
          {columns.map((column) => (
            <th key={column.title} scope="col" className={align(column)}>
              {column.title || <span className="visually-hidden">Actions</span>}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={rowKey(row)}>
            {columns.map((column) => (
              <td key={column.title} data-name={column.title} className={align(column)}>
                {column.cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
