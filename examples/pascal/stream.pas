{ Streams audio through a recurrent model, chunk by chunk. The state that one run gives is an input of the next.

  flowgraph compile ../models/gru.onnx -o libgru.a && fpc stream.pas && ./stream }
program stream;

{$mode objfpc}{$H+}

uses
  gru;

const
  Rate = 16000;
  Samples = 1000;
  StateShape: array[0..2] of Int64 = (1, 1, 8);

var
  Session: Pgru_session;
  Inputs, Outputs: array[0..1] of fg_array;
  Chunk: array[0..319] of Single;
  Silence: array[0..7] of Single;
  Count: Int64;
  Done, I: Integer;

function Floats(Rank: Int32; Shape: PInt64; Data: Pointer): fg_array;
begin
  Result.dtype := FG_FLOAT32;
  Result.rank := Rank;
  Result.shape := Shape;
  Result.data := Data;
end;

begin
  Session := gru_new;
  Inputs[0] := Floats(1, @Count, @Chunk);
  Inputs[1] := Floats(3, @StateShape, @Silence);
  Done := 0;
  while Done < Samples do
  begin
    Count := Samples - Done;
    if Count > Length(Chunk) then
      Count := Length(Chunk);
    for I := 0 to Count - 1 do
      Chunk[I] := Sin(2 * Pi * 440 * (Done + I) / Rate);

    if gru_run(Session, @Inputs, @Outputs) <> FG_OK then
    begin
      WriteLn(StdErr, gru_error(Session));
      Halt(1);
    end;
    Inputs[1] := Outputs[1];
    Inc(Done, Count);
    WriteLn(Done, ' ', PSingle(Outputs[0].data)^:0:5);
  end;
  gru_free(Session);
end.
