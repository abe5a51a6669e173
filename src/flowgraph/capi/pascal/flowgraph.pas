{ Graphs, sessions and values as classes over flowgraph_api. Every failure raises EFlowgraph.
  Nodes are known by name. An Add method takes the node's inputs, then its name, then its attributes. Text is UTF-8. }
unit flowgraph;

{$mode objfpc}{$H+}

interface

uses
  SysUtils, flowgraph_api;

type
  EFlowgraph = class(Exception)
  public
    Code: Int32;
  end;

  TInt32Array = array of Int32;
  TInt64Array = array of Int64;
  TSingleArray = array of Single;
  TDoubleArray = array of Double;

  { A tensor, sequence, map or empty optional. It is released with its last reference.
    Reading it as what it is not raises an error that says what it is. }
  IValue = interface
    function Handle: fg_value;
    function Kind: Int32;
    function TypeText: string;
    function DType: Int32;
    function Shape: TInt64Array;
    procedure Read(ElementType: Int32; out Buffer; ByteCount: Int64);
    function AsBoolean: Boolean;
    function AsInt32: Int32;
    function AsInt64: Int64;
    function AsSingle: Single;
    function AsDouble: Double;
    function AsString: string;
    function AsInt32s: TInt32Array;
    function AsInt64s: TInt64Array;
    function AsSingles: TSingleArray;
    function AsDoubles: TDoubleArray;
    function AsStrings: TStringArray;
    function Count: Int64;
    function Element(Index: Int64): IValue;
    function Keys: IValue;
    function Values: IValue;
  end;
  TValues = array of IValue;

  TPort = record
    Name, TypeText: string;
  end;
  TPorts = array of TPort;

  TGraph = class
  private
    FHandle: fg_graph;
  public
    constructor Create;
    constructor Load(const Path: string);
    destructor Destroy; override;
    procedure Save(const Path: string);
    { Writes a library that needs no Python, such as libNAME.so, with NAME.h and NAME.pas beside it. }
    procedure Compile(const Path: string; const Target: string = ''; const Cpu: string = '');
    procedure Check;
    function ToDot: string;
    function Inputs: TPorts;
    function Outputs: TPorts;
    procedure SetOutputs(const Names: array of string);

    procedure AddPlaceholder(const Name: string; DType: Int32; const Shape: array of Int64); overload;
    procedure AddPlaceholder(const Name, TypeText: string); overload;
    { A constant of the root frame. }
    procedure AddConstant(const Name: string; const Value: IValue);
    { A constant operand that nodes in any loop or branch may read. }
    procedure AddLiteral(const Name: string; const Value: IValue);
    { Any registered op. Attributes are pairs, as in ['alpha', 0.5, 'transB', True]. A list is an IValue of rank 1. }
    procedure AddOp(const Op: string; const Sources: array of string; const Name: string); overload;
    procedure AddOp(const Op: string; const Sources: array of string; const Name: string;
      const Attributes: array of const; OutputCount: Int64 = 0); overload;
    procedure AddEnter(const Data, Name, Frame: string; IsConstant: Boolean = False);
    procedure AddMerge(const Sources: array of string; const Name: string);
    { Output 0 is the false port and output 1 the true port. }
    procedure AddSwitch(const Data, Predicate, Name: string);
    procedure AddExit(const Data, Name: string);
    procedure AddNextIteration(const Data, Name: string);
    procedure AddAdd(const A, B, Name: string);
    procedure AddSub(const A, B, Name: string);
    procedure AddMul(const A, B, Name: string);
    procedure AddDiv(const A, B, Name: string);
    procedure AddGreater(const A, B, Name: string);
    procedure AddLess(const A, B, Name: string);
    procedure AddControl(const Node, Control: string);
    procedure UpdateInput(const Node: string; Index: Int64; const Source: string);

    { A tensor that each session keeps between runs. Each use reads it at that point of the program. }
    procedure AddVariable(const Name: string; const Value: IValue);
    { These happen when a fetch needs their output, the new value, or whenever the loop around them runs. }
    procedure AddAssign(const Variable, Source, Name: string);
    procedure AddAssignAdd(const Variable, Source, Name: string);
    { Fetching it runs all the nodes, and gives an empty optional. }
    procedure AddGroup(const Nodes: array of string; const Name: string);
    { The derivative of the sum of Y by each of Xs. }
    procedure AddGradients(const Y: string; const Xs, Names: array of string);
    { A loop is BeginWhile, the nodes of its condition, BeginBody, those of its body, and EndWhile.
      Its variables start as Firsts and go on as Nexts. Its nodes may read any outer tensor. }
    procedure BeginWhile(const Firsts, Names: array of string; const Loop: string);
    procedure BeginBody(const Condition: string);
    procedure EndWhile(const Nexts, Names: array of string);
    property Handle: fg_graph read FHandle;
  end;

  TSession = class
  private
    FHandle: fg_session;
    FOptions: fg_run_options;
    function GetVariable(const Name: string): IValue;
    procedure SetVariable(const Name: string; const Value: IValue);
  public
    { The graph may read and write files within Folder. Without one, it touches no file.
      Large steps are spread over at most so many Threads. 0 is all cores. }
    constructor Create(Graph: TGraph; const Engine: string = 'auto'; const Folder: string = ''; Threads: Int64 = 0);
    destructor Destroy; override;
    function Run(const FeedNames: array of string; const Feeds: array of IValue; const Fetch: string): IValue;
    function RunAll(const FeedNames: array of string; const Feeds: array of IValue;
      const Fetches: array of string): TValues;
    { Stops this session's runs, from any thread. Later ones are refused until Resume. }
    procedure Cancel;
    procedure Resume;
    { Writes the graph with the present values of its variables. }
    procedure Save(const Path: string);
    property Variables[const Name: string]: IValue read GetVariable write SetVariable;
    { Seconds, or 0 for no limit. }
    property Timeout: Double read FOptions.timeout write FOptions.timeout;
    property MaxIterations: Int64 read FOptions.max_iterations write FOptions.max_iterations;
    property Handle: fg_session read FHandle;
  end;

{ Pascal picks an overload by the size of a number, so each element type has a name of its own. }
function BooleanValue(X: Boolean): IValue;
function Int32Value(X: Int32): IValue;
function Int64Value(X: Int64): IValue;
function SingleValue(X: Single): IValue;
function DoubleValue(X: Double): IValue;
function StringValue(const X: string): IValue;
function Tensor(DType: Int32; const Shape: array of Int64; const Data; ByteCount: Int64): IValue;
function Int32Tensor(const Shape: array of Int64; const Data: array of Int32): IValue;
function Int64Tensor(const Shape: array of Int64; const Data: array of Int64): IValue;
function SingleTensor(const Shape: array of Int64; const Data: array of Single): IValue;
function DoubleTensor(const Shape: array of Int64; const Data: array of Double): IValue;
function StringTensor(const Shape: array of Int64; const Data: array of string): IValue;
function SequenceValue(const Elements: array of IValue): IValue;
function MapValue(const Keys, Values: IValue): IValue;
function EmptyOptional: IValue;

implementation

type
  TPointers = array of PAnsiChar;
  THandles = array of fg_value;

procedure Refuse(Code: Int32; const Reason: string);
var
  Error: EFlowgraph;
begin
  Error := EFlowgraph.Create(Reason);
  Error.Code := Code;
  raise Error;
end;

procedure Must(Code: Int32);
begin
  if Code <> FG_OK then
    Refuse(Code, fg_last_error());
end;

{ C would take a text to end at its first #0. }
function CText(const Text: string): PAnsiChar;
begin
  if Pos(#0, Text) > 0 then
    Refuse(FG_INVALID_ARGUMENT, 'A name or a string holds the character #0. Remove it.');
  Result := PAnsiChar(Text);
end;

function CTexts(const Texts: array of string): TPointers;
var
  I: SizeInt;
begin
  Result := nil;
  SetLength(Result, Length(Texts));
  for I := 0 to High(Texts) do
    Result[I] := CText(Texts[I]);
end;

function HandleOf(const Value: IValue): fg_value;
begin
  if Value = nil then Result := 0 else Result := Value.Handle;
end;

function HandlesOf(const Values: array of IValue): THandles;
var
  I: SizeInt;
begin
  Result := nil;
  SetLength(Result, Length(Values));
  for I := 0 to High(Values) do
    Result[I] := HandleOf(Values[I]);
end;

{$I flowgraph_values.inc}

constructor TGraph.Create;
begin
  Must(fg_graph_new(FHandle));
end;

constructor TGraph.Load(const Path: string);
begin
  Must(fg_graph_load(CText(Path), FHandle));
end;

destructor TGraph.Destroy;
begin
  fg_release(FHandle);
  inherited;
end;

procedure TGraph.Save(const Path: string);
begin
  Must(fg_graph_save(FHandle, CText(Path)));
end;

procedure TGraph.Compile(const Path: string; const Target: string; const Cpu: string);
begin
  Must(fg_graph_compile(FHandle, CText(Path), CText(Target), CText(Cpu)));
end;

procedure TGraph.Check;
begin
  Must(fg_graph_check(FHandle));
end;

function TGraph.ToDot: string;
var
  Dot: fg_value;
begin
  Must(fg_graph_to_dot(FHandle, Dot));
  Result := Adopt(Dot).AsString;
end;

type
  TCounter = function(Graph: fg_graph; out Count: Int64): Int32; cdecl;
  TDescriber = function(Graph: fg_graph; Index: Int64; out Name, TypeText: PAnsiChar): Int32; cdecl;

function ListPorts(Graph: fg_graph; CountPorts: TCounter; Describe: TDescriber): TPorts;
var
  Count, I: Int64;
  Name, TypeText: PAnsiChar;
begin
  Must(CountPorts(Graph, Count));
  Result := nil;
  SetLength(Result, Count);
  for I := 0 to Count - 1 do
  begin
    Must(Describe(Graph, I, Name, TypeText));
    Result[I].Name := Name;
    Result[I].TypeText := TypeText;
  end;
end;

function TGraph.Inputs: TPorts;
begin
  Result := ListPorts(FHandle, @fg_graph_input_count, @fg_graph_input);
end;

function TGraph.Outputs: TPorts;
begin
  Result := ListPorts(FHandle, @fg_graph_output_count, @fg_graph_output);
end;

procedure TGraph.SetOutputs(const Names: array of string);
begin
  Must(fg_graph_set_outputs(FHandle, PPAnsiChar(CTexts(Names)), Length(Names)));
end;

procedure TGraph.AddPlaceholder(const Name: string; DType: Int32; const Shape: array of Int64);
begin
  Must(fg_add_placeholder(FHandle, CText(Name), DType, @Shape, Length(Shape)));
end;

procedure TGraph.AddPlaceholder(const Name, TypeText: string);
begin
  Must(fg_add_typed_placeholder(FHandle, CText(Name), CText(TypeText)));
end;

procedure TGraph.AddConstant(const Name: string; const Value: IValue);
begin
  Must(fg_add_constant(FHandle, CText(Name), HandleOf(Value)));
end;

procedure TGraph.AddLiteral(const Name: string; const Value: IValue);
begin
  Must(fg_add_literal(FHandle, CText(Name), HandleOf(Value)));
end;

function TextOf(const Item: TVarRec): string;
begin
  case Item.VType of
    vtChar: Result := Item.VChar;
    vtString: Result := Item.VString^;
    vtPChar: Result := Item.VPChar;
    vtAnsiString: Result := AnsiString(Item.VAnsiString);
    vtUnicodeString: Result := UTF8Encode(UnicodeString(Item.VUnicodeString));
  else
    Refuse(FG_INVALID_ARGUMENT, 'An attribute is a name, then a number, a Boolean, a string or an IValue.');
  end;
end;

procedure SetAttribute(Attributes: fg_attributes; const Name: string; const Item: TVarRec);
begin
  case Item.VType of
    vtBoolean: Must(fg_set_int(Attributes, CText(Name), Ord(Item.VBoolean)));
    vtInteger: Must(fg_set_int(Attributes, CText(Name), Item.VInteger));
    vtInt64: Must(fg_set_int(Attributes, CText(Name), Item.VInt64^));
    vtExtended: Must(fg_set_float(Attributes, CText(Name), Item.VExtended^));
    vtInterface: Must(fg_set_tensor(Attributes, CText(Name), HandleOf(IValue(Item.VInterface))));
  else
    Must(fg_set_string(Attributes, CText(Name), CText(TextOf(Item))));
  end;
end;

procedure TGraph.AddOp(const Op: string; const Sources: array of string; const Name: string);
begin
  AddOp(Op, Sources, Name, []);
end;

procedure TGraph.AddOp(const Op: string; const Sources: array of string; const Name: string;
  const Attributes: array of const; OutputCount: Int64);
var
  Given: fg_attributes;
  I: SizeInt;
begin
  if Odd(Length(Attributes)) then
    Refuse(FG_INVALID_ARGUMENT, 'The last attribute of ' + Name + ' has no value. Give pairs of a name and a value.');
  Must(fg_attributes_new(Given));
  try
    for I := 0 to Length(Attributes) div 2 - 1 do
      SetAttribute(Given, TextOf(Attributes[2 * I]), Attributes[2 * I + 1]);
    Must(fg_add_op(FHandle, CText(Op), CText(Name), PPAnsiChar(CTexts(Sources)), Length(Sources), Given, OutputCount));
  finally
    fg_release(Given);
  end;
end;

procedure TGraph.AddEnter(const Data, Name, Frame: string; IsConstant: Boolean);
begin AddOp('Enter', [Data], Name, ['frame_name', Frame, 'is_constant', IsConstant]) end;

procedure TGraph.AddMerge(const Sources: array of string; const Name: string);
begin AddOp('Merge', Sources, Name) end;

procedure TGraph.AddSwitch(const Data, Predicate, Name: string);
begin AddOp('Switch', [Data, Predicate], Name) end;

procedure TGraph.AddExit(const Data, Name: string);
begin AddOp('Exit', [Data], Name) end;

procedure TGraph.AddNextIteration(const Data, Name: string);
begin AddOp('NextIteration', [Data], Name) end;

procedure TGraph.AddAdd(const A, B, Name: string);
begin AddOp('Add', [A, B], Name) end;

procedure TGraph.AddSub(const A, B, Name: string);
begin AddOp('Sub', [A, B], Name) end;

procedure TGraph.AddMul(const A, B, Name: string);
begin AddOp('Mul', [A, B], Name) end;

procedure TGraph.AddDiv(const A, B, Name: string);
begin AddOp('Div', [A, B], Name) end;

procedure TGraph.AddGreater(const A, B, Name: string);
begin AddOp('Greater', [A, B], Name) end;

procedure TGraph.AddLess(const A, B, Name: string);
begin AddOp('Less', [A, B], Name) end;

procedure TGraph.AddControl(const Node, Control: string);
begin
  Must(fg_add_control(FHandle, CText(Node), CText(Control)));
end;

procedure TGraph.UpdateInput(const Node: string; Index: Int64; const Source: string);
begin
  Must(fg_update_input(FHandle, CText(Node), Index, CText(Source)));
end;

procedure TGraph.AddVariable(const Name: string; const Value: IValue);
begin Must(fg_add_variable(FHandle, CText(Name), HandleOf(Value))) end;

procedure TGraph.AddAssign(const Variable, Source, Name: string);
begin Must(fg_add_assign(FHandle, CText(Name), CText(Variable), CText(Source))) end;

procedure TGraph.AddAssignAdd(const Variable, Source, Name: string);
begin Must(fg_add_assign_add(FHandle, CText(Name), CText(Variable), CText(Source))) end;

procedure TGraph.AddGroup(const Nodes: array of string; const Name: string);
begin Must(fg_add_group(FHandle, CText(Name), PPAnsiChar(CTexts(Nodes)), Length(Nodes))) end;

function PairCount(const Sources, Names: array of string): Int64;
begin
  if Length(Sources) <> Length(Names) then
    Refuse(FG_INVALID_ARGUMENT, Format('There are %d names for %d tensors.', [Length(Names), Length(Sources)]));
  Result := Length(Names);
end;

procedure TGraph.AddGradients(const Y: string; const Xs, Names: array of string);
begin
  Must(fg_add_gradients(FHandle, PPAnsiChar(CTexts(Names)), CText(Y), PPAnsiChar(CTexts(Xs)), PairCount(Xs, Names)));
end;

procedure TGraph.BeginWhile(const Firsts, Names: array of string; const Loop: string);
begin
  Must(fg_while_begin(FHandle, CText(Loop), PPAnsiChar(CTexts(Names)), PPAnsiChar(CTexts(Firsts)),
    PairCount(Firsts, Names)));
end;

procedure TGraph.BeginBody(const Condition: string);
begin Must(fg_while_body(FHandle, CText(Condition))) end;

procedure TGraph.EndWhile(const Nexts, Names: array of string);
begin
  Must(fg_while_end(FHandle, PPAnsiChar(CTexts(Names)), PPAnsiChar(CTexts(Nexts)), PairCount(Nexts, Names)));
end;

constructor TSession.Create(Graph: TGraph; const Engine, Folder: string; Threads: Int64);
begin
  if Graph = nil then
    Refuse(FG_INVALID_ARGUMENT, 'A session needs a graph, not nil.');
  FOptions.size := SizeOf(FOptions);
  if Folder = '' then
    Must(fg_session_new_with(Graph.Handle, CText(Engine), nil, Threads, FHandle))
  else
    Must(fg_session_new_with(Graph.Handle, CText(Engine), CText(Folder), Threads, FHandle));
end;

destructor TSession.Destroy;
begin
  fg_release(FHandle);
  inherited;
end;

function TSession.Run(const FeedNames: array of string; const Feeds: array of IValue; const Fetch: string): IValue;
begin
  Result := RunAll(FeedNames, Feeds, [Fetch])[0];
end;

function TSession.RunAll(const FeedNames: array of string; const Feeds: array of IValue;
  const Fetches: array of string): TValues;
var
  Results: THandles = nil;
  I: SizeInt;
begin
  if Length(FeedNames) <> Length(Feeds) then
    Refuse(FG_INVALID_ARGUMENT, Format('There are %d names for %d feeds.', [Length(FeedNames), Length(Feeds)]));
  SetLength(Results, Length(Fetches));
  Must(fg_run(FHandle, PPAnsiChar(CTexts(FeedNames)), Pfg_value(HandlesOf(Feeds)), Length(Feeds),
    PPAnsiChar(CTexts(Fetches)), Length(Fetches), @FOptions, Pfg_value(Results)));
  Result := nil;
  SetLength(Result, Length(Results));
  for I := 0 to High(Results) do
    Result[I] := Adopt(Results[I]);
end;

function TSession.GetVariable(const Name: string): IValue;
var
  Value: fg_value;
begin
  Must(fg_variable_get(FHandle, CText(Name), Value));
  Result := Adopt(Value);
end;

procedure TSession.SetVariable(const Name: string; const Value: IValue);
begin Must(fg_variable_set(FHandle, CText(Name), HandleOf(Value))) end;

procedure TSession.Save(const Path: string);
begin Must(fg_session_save(FHandle, CText(Path))) end;

procedure TSession.Cancel;
begin
  Must(fg_cancel(@FOptions));
end;

procedure TSession.Resume;
begin
  FOptions.cancelled := 0;
end;

end.
